"""The user's probabilities and embeddings, and the model that an audit ends with. All tables are simulated."""

import numpy as np
import pandas as pd
import pytest
from refusals import refused
from tickets import FILLERS, TOPICS, tickets

import truthgap
from truthgap.base.errors import UserError
from truthgap.datasets.access import data_access
from truthgap.datasets.embeddings import embed_texts

QUICK = {"epochs": 2, "folds": 2}


@pytest.fixture(scope="module")
def blind(simulate):
    """A table whose columns say nothing, and the probabilities of a model that knows the true kinds."""
    frame, true = simulate(noise=0.1)
    table = pd.DataFrame({"id": [f"T{n}" for n in range(150)], "kind": frame["kind"]})
    table["size"] = np.random.default_rng(0).normal(size=150)
    return table, 0.05 + 0.85 * pd.get_dummies(true), np.flatnonzero(frame["kind"] != true).tolist()


def test_probabilities_are_matched_by_class_and_id_or_else_by_place(blind, tmp_path):
    table, probs, wrong = blind
    named = (100 * probs).add_prefix("p_").assign(id=table["id"]).iloc[::-1, ::-1]
    named.to_csv(tmp_path / "chances.csv", index=False)
    for given in (tmp_path / "chances.csv", probs.to_numpy()):
        result = truthgap.audit(table, "kind", probabilities=given, **QUICK)
        assert sorted(result.suspects.query("flagged")["row"]) == wrong


@pytest.mark.parametrize(
    ("change", "message"),
    [(np.log, "softmax"), (lambda each: each[1:], "149 rows"), (lambda each: each[["ash", "birch"]], '"cedar"')],
)
def test_wrong_probabilities_are_refused(blind, change, message):
    with pytest.raises(UserError, match=message):
        truthgap.audit(blind[0], "kind", probabilities=change(blind[1]))


def test_probabilities_from_training_rows_are_left_out(blind):
    result = truthgap.audit(blind[0], "kind", probabilities=1.0 * pd.get_dummies(blind[0]["kind"]), **QUICK)
    assert not result.reliable
    assert any("so they were left out" in warning for warning in result.warnings)


def test_a_columns_type_can_be_overridden(simulate):
    frame = simulate(60)[0].assign(zip=[10115, 20095, 80331, 50667] * 15)
    uses = truthgap.audit(frame, "kind", type=["zip=nominal", "width=id"], **QUICK).columns.set_index("column")["use"]
    assert (uses["zip"], uses["width"]) == ("nominal", "left out")


def test_texts_are_embedded_by_a_model_in_a_folder(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *TOPICS[0], *TOPICS[1]]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(tmp_path)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **shape)).save_pretrained(tmp_path)
    padded = embed_texts(["please help today", "refund"], str(tmp_path), data_access())
    np.testing.assert_allclose(padded[1:], embed_texts(["refund"], str(tmp_path), data_access()), atol=1e-5)

    frame, topic = tickets()
    steps = []
    truthgap.audit(frame[["note"]], topic, embedding=tmp_path, progress=steps.append, **QUICK)
    assert "Fitting embeddings." in steps
    with refused("missing_column"):
        truthgap.audit(frame[["amount"]], topic, embedding=tmp_path)


def test_the_saved_model_labels_new_rows_as_the_truth_does(truthgap_cli, tmp_path, no_figures):
    (frame, topic), (new, truth), names = tickets(), tickets(60, seed=1), np.array(["billing", "technical"])
    frame["label"] = names[np.where(np.arange(120) % 5 == 4, 1 - topic, topic)]
    assert truthgap.audit(frame, "label", save_model=True, out=tmp_path, **QUICK).values["model_recipe"] == "auto"
    new.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    status, *_ = truthgap_cli("predict", tmp_path, tmp_path / "new.csv", "--out", tmp_path / "predictions.csv")
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert status == 0
    assert (predictions["predicted_label"] == names[truth]).mean() > 0.95
    assert predictions["ticket"].tolist() == new["ticket"].tolist()

    status, _, err = truthgap_cli("predict", tmp_path, tmp_path / "new.csv", "--out", tmp_path / "new.csv")
    assert (status, "its own input" in err) == (2, True)
