"""SSML, segmentation, alignment to the source text, timestamps and subtitles. Imports no Paddle."""
