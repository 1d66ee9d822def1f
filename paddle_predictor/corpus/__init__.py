"""Conversion of forced alignments and audio to training targets. This subpackage does not import Paddle.

`reader.read_corpus` is the entry point. For a corpus of alignments it runs these stages:

1. `layout` selects the alignment files and assigns a speaker to each utterance.
2. `alignments` reads each file, using the parsers in `textgrids` and `labels`.
3. `recordings` matches each alignment with an audio file. `sources` runs stages 1 to 3.
4. `targets` computes durations with `frames`, and pitch and energy with `audio`.

`utterance` reads and writes files that already contain durations, and `validation` reports invalid input.
"""
