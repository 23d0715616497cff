"""What the methods share: scenes, data, simulation, scores and the trainer."""
