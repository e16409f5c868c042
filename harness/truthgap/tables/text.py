"""Free text as features: TF-IDF weights of words and of character n-grams, and their principal components.

No label is used, so it may be fitted on all rows.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

VERSION = 1  # part of the hash of a dataset with text
MIN_WORDS = 3  # names and codes have fewer
MAX_TERMS = 30_000  # of words and pairs of words, and as many character n-grams
MAX_ROWS_TO_LEARN_FROM = 20_000
_ROWS_A_PASS = 5000
# Not \w, which would cut the words of many scripts at each vowel sign.
_WORD = r"[^\s!-/:-@\[-`{-~‘’“”«»…–—、。，]+|[!?]"
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def is_prose(texts: Sequence[str]) -> bool:
    """Whether they are of several words. In scripts without spaces, two signs count as a word."""
    sample = texts[:: len(texts) // 1000 + 1]
    return median(len(text.split()) + len(_UNSPACED.findall(text)) // 2 for text in sample) >= MIN_WORDS


@dataclass(frozen=True)
class TextModel:
    words: list[str]  # and pairs of words
    char_ngrams: list[str]  # runs of 2 to 4 within a word
    idf: NDArray[np.float32]  # the inverse document frequency of the words, then of the n-grams
    components: NDArray[np.float32]  # (terms, components)
    centre: NDArray[np.float32]

    @classmethod
    def fit(cls, texts: Sequence[str], most_components: int) -> tuple[Self, sparse.csr_matrix] | None:
        """The model and the texts' `weights`; None if they have next to nothing in common."""
        from sklearn.utils.extmath import randomized_svd

        all_texts, texts = texts, texts[:: len(texts) // (MAX_ROWS_TO_LEARN_FROM + 1) + 1]
        (words, of_words), (char_ngrams, of_char_ngrams) = (
            _commonest(*_count_words(texts)),
            _commonest(*_count_char_ngrams(texts)),
        )
        if len(words) + len(char_ngrams) < 2:
            return None
        n_texts = np.concatenate([of_words.getnnz(axis=0), of_char_ngrams.getnnz(axis=0)])
        idf = (1 + np.log((1 + len(texts)) / (1 + n_texts))).astype(np.float32)
        weights = _weighted(of_words, of_char_ngrams, idf)
        n_components = min(most_components, max(len(texts) // 5, 2), *weights.shape)
        components = randomized_svd(weights, n_components, n_iter=2, random_state=0)[2].T
        projected = weights @ components
        # On average as spread as a standardised number. Standardising each would blow up the last, which are noise.
        spread = np.sqrt(projected.var(axis=0).mean())
        if spread < 1e-6:
            return None
        model = cls(words, char_ngrams, idf, np.ascontiguousarray(components / spread), projected.mean(axis=0) / spread)
        return model, weights if len(texts) == len(all_texts) else model.weights(all_texts)

    def weights(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Shape (texts, terms). A row has length 1, shared equally by its words and its n-grams."""
        parts = (texts[start : start + _ROWS_A_PASS] for start in range(0, len(texts), _ROWS_A_PASS))
        counts = ((_count_words(part, self.words)[1], _count_char_ngrams(part, self.char_ngrams)[1]) for part in parts)
        return sparse.vstack([_weighted(*pair, self.idf) for pair in counts], format="csr")

    def project(self, weights: sparse.csr_matrix) -> NDArray[np.float32]:
        """(texts, terms) -> (texts, components). A text without a known term gets the average, 0."""
        return np.where(weights.getnnz(axis=1)[:, None] > 0, weights @ self.components - self.centre, 0)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Under the names that saved models have for them."""
        terms = {"words": self.words, "letters": self.char_ngrams}
        packed = {name: np.frombuffer("\n".join(own).encode(), np.uint8) for name, own in terms.items()}
        return packed | {"rarity": self.idf, "directions": self.components, "centre": self.centre}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        words, char_ngrams = (
            list(filter(None, bytes(arrays[name]).decode().split("\n"))) for name in ("words", "letters")
        )
        if not len(words) + len(char_ngrams) == len(arrays["rarity"]) == len(arrays["directions"]):
            raise ValueError("The terms and their weights differ in number.")
        return cls(words, char_ngrams, arrays["rarity"], arrays["directions"], arrays["centre"])


def _count(texts: Sequence[str], terms: list[str] | None, **how: Any) -> tuple[list[str], sparse.csr_matrix]:
    """The `terms`, or all that occur, and how often each text holds each."""
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(vocabulary=terms, dtype=np.float32, **how)
    if terms == [] or (terms is None and not any(map(counter.build_analyzer(), texts))) or not texts:
        return terms or [], sparse.csr_matrix((len(texts), len(terms or [])), dtype=np.float32)
    counts = counter.fit_transform(texts)
    return terms or counter.get_feature_names_out().tolist(), counts


def _count_words(texts: Sequence[str], terms: list[str] | None = None) -> tuple[list[str], sparse.csr_matrix]:
    return _count(texts, terms, token_pattern=_WORD, ngram_range=(1, 2))


def _count_char_ngrams(texts: Sequence[str], terms: list[str] | None = None) -> tuple[list[str], sparse.csr_matrix]:
    """Each different word is cut into runs once, which is several times faster than cutting each text."""
    words, of_words = _count(texts, None, token_pattern=_WORD)
    terms, in_words = _count(words, terms, analyzer="char_wb", ngram_range=(2, 4))
    return terms, of_words @ in_words


def _commonest(terms: list[str], counts: sparse.csr_matrix) -> tuple[list[str], sparse.csr_matrix]:
    """Those that most texts hold, and at least two."""
    n_texts = counts.getnnz(axis=0)
    kept = np.sort(np.argsort(-n_texts, kind="stable")[: min(MAX_TERMS, int((n_texts > 1).sum()))])
    return [terms[at] for at in kept], counts[:, kept]


def _weighted(words: sparse.csr_matrix, char_ngrams: sparse.csr_matrix, idf: NDArray[np.float32]) -> sparse.csr_matrix:
    for counts, own in zip((words, char_ngrams), np.split(idf, [words.shape[1]]), strict=True):
        counts.sort_indices()  # so that a text's sums do not depend on the texts that come with it
        counts.data = (1 + np.log(counts.data)) * own[counts.indices]
        lengths = np.sqrt(2 * np.asarray(counts.power(2).sum(axis=1)).ravel())
        counts.data /= np.repeat(lengths, np.diff(counts.indptr))
    return sparse.hstack([words, char_ngrams], format="csr", dtype=np.float32)
