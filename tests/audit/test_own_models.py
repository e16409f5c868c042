"""The user's probabilities and embeddings, and the model that an audit ends with. All tables are simulated."""

import json

import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused
from tickets import FILLERS, TOPICS, tickets

import truthgap
from truthgap.audit.model import _independent_rows
from truthgap.base.errors import UserError
from truthgap.datasets.access import data_access
from truthgap.datasets.embeddings import embed_image_files, embed_texts

pytestmark = pytest.mark.usefixtures("quick_audits", "no_reports")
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


def test_a_sentence_model_is_prompted_pooled_and_projected_as_its_files_say(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", "refund"]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)})
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **shape)).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path)
    for folder in ("pool", "dense"):
        (tmp_path / folder).mkdir()
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(3, 8)).astype(np.float32), rng.normal(size=3).astype(np.float32)
    layer = {"linear.weight": weight / 8, "linear.bias": bias}
    pytest.importorskip("safetensors.numpy").save_file(layer, tmp_path / "dense" / "model.safetensors")
    modules = {"Pooling": "pool", "Dense": "dense", "Normalize": ""}
    for name, content in {
        "modules.json": [{"type": f"models.{kind}", "path": path} for kind, path in modules.items()],
        "dense/config.json": {"in_features": 8, "out_features": 3, "activation_function": "torch.nn.Tanh"},
        "pool/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "config_sentence_transformers.json": {"prompts": {"q": "query "}, "default_prompt_name": "q"},
    }.items():
        (tmp_path / name).write_text(json.dumps(content))
    first = model(**tokenizer(["query refund"], return_tensors="pt")).last_hidden_state[:, 0].detach().numpy()
    found = embed_texts(["refund"], str(tmp_path), data_access())
    projected = np.tanh(first @ weight.T / 8 + bias)
    np.testing.assert_allclose(found, projected / np.linalg.norm(projected), atol=1e-5)

    (tmp_path / "dense" / "model.safetensors").rename(tmp_path / "dense" / "pytorch_model.bin")  # a pickle's name
    with refused("embedding_failed"):
        embed_texts(["refund"], str(tmp_path), data_access())


def test_deep_and_transparent_images_are_embedded_as_they_look_and_swin_by_all_its_patches(tmp_path):
    transformers, pillow = pytest.importorskip("transformers"), pytest.importorskip("PIL.Image")
    shape = {"image_size": 8, "patch_size": 2, "embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 2}
    transformers.SwinModel(transformers.SwinConfig(**shape)).save_pretrained(tmp_path / "swin")
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (tmp_path / "swin" / "preprocessor_config.json").write_text(json.dumps(settings))
    grey = np.full((8, 8), 255, dtype=np.uint8)
    grey[6:, 6:] = 0  # far from the first patch
    ink = np.dstack([np.zeros((8, 8, 3), dtype=np.uint8), 255 - grey])
    images = {"grey": grey, "deep": grey.astype(np.uint16) * 257, "ink": ink, "blank": np.full_like(grey, 255)}
    images |= {"half": grey // 2, "deep half": (grey // 2).astype(np.uint16) * 257}
    for name, pixels in images.items():
        pillow.fromarray(pixels).save(tmp_path / f"{name}.png")
    found = embed_image_files([tmp_path / f"{name}.png" for name in images], str(tmp_path / "swin"), data_access())
    np.testing.assert_allclose(found[[1, 2, 5]], found[[0, 0, 4]], atol=1e-5)
    assert np.abs(found[3] - found[0]).max() > 0.01


def test_a_model_of_one_class_is_ranked_last_and_trained_again_for_the_rare_one(tmp_path):
    rng, is_rare = np.random.default_rng(0), np.arange(400) % 25 == 0
    frame = pd.DataFrame(rng.normal(size=(400, 2)) + 2.5 * is_rare[:, None], columns=["a", "b"])
    (tmp_path / "timid.yaml").write_text("estimator: sklearn.linear_model:LogisticRegression\narguments: {C: 0.003}\n")
    timid = tmp_path / "timid.yaml"
    result = truthgap.audit(frame, np.where(is_rare, "fraud", "ok"), models=[timid, "logistic"], recipe=timid, **QUICK)
    ranked = result.comparison.set_index("recipe")
    assert ranked.loc["timid", ["balanced_acc", "recall_fraud", "one_class", "clearly_worse"]].tolist() == [
        0.5,
        0,
        1,
        1,
    ]
    assert result.values["best_recipe"] == "logistic"
    assert noted(result.warnings, "rebalanced_model")
    assert np.mean(result.model.predict(frame[is_rare]) == "fraud") > 0.3


@pytest.mark.parametrize("distance", [1.4, 0])
def test_a_rare_class_that_the_model_misses_on_new_rows_gets_more_weight_or_is_named(distance, tmp_path):
    forest = tmp_path / "forest.yaml"
    forest.write_text("estimator: random_forest\narguments: {n_estimators: 20, min_samples_leaf: 8}\n")
    rng, is_rare = np.random.default_rng(0), np.arange(4000) % 33 == 0
    frame = pd.DataFrame(rng.normal(size=(4000, 2)) + distance * is_rare[:, None], columns=["a", "b"])
    frame.loc[:66, "a"] += 9 * is_rare[:67]  # three that any model finds, so none predicts just one class
    labels = np.where(is_rare, "fraud", "ok")
    result = truthgap.audit(frame[:1000], labels[:1000], recipe=forest, **QUICK)
    is_found = result.model.predict(frame[1000:]) == labels[1000:]
    if distance:
        assert is_found[is_rare[1000:]].mean() > 0.25
        assert is_found.mean() > 0.9
    assert [note.fields for note in result.warnings if note.code == "missed_classes"] == (
        [] if distance else [{"classes": ["fraud"]}]
    )
    assert f'{result.final.recalls["fraud"]:.0%} of "fraud"' in repr(result)


def test_checks_teach_the_model_what_the_labels_hide_and_tell_its_accuracy():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1300, 2)), columns=["a", "b"])
    true = pd.Series(np.where(frame["a"] + rng.normal(0, 0.3, 1300) > 0, "ill", "well"))
    given = np.where(frame["a"] + 2 * frame["b"] > 0, "ill", "well")[:300]  # a rule that is wrong for a third
    checks = true[:300].where(np.arange(300) < 80)
    result = truthgap.audit(frame[:300], given, verified=checks, recipe="logistic", **QUICK)
    accuracy = np.mean(result.model.predict(frame[300:]) == true[300:])
    assert accuracy > 0.87  # no model can exceed 0.91
    assert result.values["model_accuracy_low"] < accuracy < result.values["model_accuracy_high"]


@pytest.mark.parametrize("classes", [("well", "ill"), (10, 9), (True, False)])
def test_after_checks_auto_is_as_unsure_as_the_audit_is_of_the_true_class(classes):
    """All of the larger kind have the first label, though 3 in 10 of them are truly of the second class."""
    rng, is_large = np.random.default_rng(0), np.arange(600) % 2 == 0
    frame = pd.DataFrame({"size": rng.normal(size=600) + 3 * is_large})
    true = pd.Series(np.where(is_large & (rng.random(600) > 0.3), *classes), dtype=object)
    given, checks = np.where(is_large, *classes), true.where(np.arange(600) < 120)
    model = truthgap.audit(frame, given, verified=checks, recipe="auto", **QUICK).model
    probs = pd.DataFrame(model.predict_proba(frame), columns=model.classes_)
    assert probs.loc[frame["size"] > 2.5, classes[1]].mean() == pytest.approx(0.3, abs=0.08)
    assert probs.loc[frame["size"] < 0, classes[1]].mean() > 0.9


def four_trees():
    rng = np.random.default_rng(0)
    kinds = rng.integers(4, size=900)
    frame = pd.DataFrame(rng.normal(size=(900, 4)) + 5 * np.eye(4)[kinds], columns=list("abcd"))
    return frame, pd.Series(np.array(["oak", "elm", "ash", "yew"])[kinds])


def test_a_class_that_only_the_checks_have_is_suggested_and_predicted(tmp_path):
    frame, true = four_trees()
    given, checks = true[:400].replace("yew", "oak"), true[:400].where(np.arange(400) < 80)
    result = truthgap.audit(frame[:400], given, verified=checks, recipe="auto", review=20, out=tmp_path, **QUICK)
    assert np.mean(result.suspects["suggested_label"].sort_index() == true[:400]) > 0.97
    assert result.confusions.loc[0, ["given_label", "suggested_label"]].tolist() == ["oak", "yew"]
    assert np.mean(result.model.predict(frame[400:]) == true[400:]) > 0.97
    assert result.final.recalls["yew"] > 0.9


def test_rows_without_a_label_count_in_no_recall():
    frame, true = four_trees()
    given, checks = (true[:400].where(np.arange(400) < n_rows) for n_rows in (200, 80))
    assert truthgap.audit(frame[:400], given, verified=checks, recipe="logistic", **QUICK).final.recalls.min() > 0.9


def test_rows_that_are_missed_by_whole_groups_count_as_so_many_groups():
    groups = np.arange(600) // 10
    assert _independent_rows(groups % 5 > 0, groups) == 60
    assert _independent_rows(groups % 5 > 0, np.arange(600)) == _independent_rows(np.arange(600) % 5 > 0, groups) == 600


def test_a_saved_model_reads_new_rows_with_the_missing_values_of_its_audit(simulate, tmp_path):
    frame = simulate(60)[0].assign(width=lambda rows: rows["width"].mask(rows.index % 7 == 0, -999))
    truthgap.audit(frame, "kind", missing=-999, recipe="logistic", **QUICK).model.save(tmp_path / "model.npz")
    coded, empty = (truthgap.predict(tmp_path / "model.npz", rows) for rows in (frame, frame.replace(-999, np.nan)))
    assert coded["confidence"].tolist() == empty["confidence"].tolist()


def test_the_saved_model_labels_new_rows_as_the_truth_does(truthgap_cli, tmp_path):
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
