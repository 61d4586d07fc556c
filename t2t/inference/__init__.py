"""Using a trained model: loading it by name, and the `Predictor` that turns text into text."""
