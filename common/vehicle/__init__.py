"""The trajectory tracker and the vehicle model."""
