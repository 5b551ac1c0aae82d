"""The scikit-learn interface: validate the input, build and solve the problems, and set fitted attributes."""
