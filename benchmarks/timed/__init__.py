"""The inputs and the calls that feature_speed.py times. All paths are within the working folder."""
