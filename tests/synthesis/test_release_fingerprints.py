"""The fingerprints by which an edited PaddleSpeech layer is detected."""

from paddle_predictor.synthesis.release_fingerprints import compute_fingerprint


def test_fingerprint_depends_on_block_structure_but_not_on_docstrings_or_comments():
    def layer(x):
        if x:
            x.first()
            x.second()
        else:
            x.third()

    expected = compute_fingerprint(layer)

    def layer(x):
        """Has a docstring."""
        if x:
            x.first()  # and a comment
            x.second()
        else:
            x.third()

    assert compute_fingerprint(layer) == expected

    def layer(x):
        if x:
            x.first()
        else:
            x.second()
            x.third()

    assert compute_fingerprint(layer) != expected
