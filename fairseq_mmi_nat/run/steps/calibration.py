"""Fitting `Reply.confidence` to how often the replies to the valid set are the references."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.confidence import FEATURES, Calibration, evidence
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.placeholders.templates import says

SUGGESTIONS = 3


def calibrate(
    decoder: Decoder,
    settings: Sequence[DecodingOptions],
    sources: Sequence[Tokens],
    references: Sequence[str],
) -> Calibration:
    """One calibration for all the `settings`, such as free generation and a reply set."""
    rows, hits = [], []
    for options in settings:
        nbest = decoder.decode(sources, replace(options, nbest=SUGGESTIONS), specificity=True)
        for group, source, reference in zip(nbest, sources, references, strict=True):
            for candidate in (x for x in group if x.tokens):
                text = (
                    candidate.text
                    or candidate.grounded
                    or decoder.vocabulary.text(candidate.tokens)
                )
                rows.append(evidence(candidate, max(len(source), 1)))
                hits.append(says(text, reference))
    weights = fitted(np.array(rows).reshape(-1, FEATURES), np.array(hits, bool))
    return Calibration(settings[0].backward_model or "", tuple(weights.tolist()))


def fitted(features: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Logistic regression, where the first feature is the constant 1.

    As in Platt 1999, labels are softened by one made-up example of each kind, so that the weights
    stay finite where no reply is right, as in open chat.
    """
    if not len(hits):
        return np.zeros(FEATURES)
    right, wrong = hits.sum(), (~hits).sum()
    shares = np.where(hits, (right + 1) / (right + 2), 1 / (wrong + 2))
    mean, scale = features[:, 1:].mean(0), features[:, 1:].std(0).clip(1e-3)
    standard = np.tile((features[:, 1:] - mean) / scale, (2, 1))
    labels = np.repeat([1, 0], len(hits))
    model = LogisticRegression(tol=1e-6, max_iter=1000)
    model.fit(standard, labels, np.append(shares, 1 - shares))
    slopes = model.coef_[0] / scale
    return np.append(model.intercept_[0] - slopes @ mean, slopes)
