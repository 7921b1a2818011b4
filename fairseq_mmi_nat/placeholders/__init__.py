"""The details of one conversation, such as an address or a day, and placeholders for them."""
