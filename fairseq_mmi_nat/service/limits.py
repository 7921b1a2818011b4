"""The most that callers may ask of the service. Past any of these, a request is refused."""

BODY_BYTES = 256 * 1024
BODY_SECONDS = 30  # a body that never ends would hold up a shutdown
TEXTS = 100  # messages, turns, sentences or candidates
TEXT_CHARACTERS = 4000
REPLIES = 10
TRANSLATIONS = 100  # sentences times nbest, since others wait while a request is answered
SEARCHES = 5000  # sentences in the texts to translate, times nbest and required phrases
BANNED_PHRASES = 100
REQUIRED_PHRASES = 4
STOPS = 4
PHRASE_CHARACTERS = 40
PREFIX_CHARACTERS = 200
QUEUE = 64  # requests that are being answered or wait for the model
CONNECTIONS = 512
