"""The folder that a launch puts on the path. Python imports anything in it by its bare name."""
