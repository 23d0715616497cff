"""Files for the harnesses' own environments, which put this folder on PYTHONPATH. They need Python 3.7 and NumPy."""
