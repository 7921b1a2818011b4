"""From a user's text to a model's token ids and back."""
