"""The reader of subtitles: files become cues, cues become speeches, and those become turns."""
