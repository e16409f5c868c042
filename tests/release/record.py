"""Record what the installed release stores: `PYTHONPATH=tests python tests/release/record.py FOLDER`.

Run it once for each release, with that release installed. A recorded folder is never written again. All data is
simulated, but for scikit-learn's iris.
"""

import json
import os
import pickle
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import stored
from sklearn.datasets import load_iris

import truthgap
from truthgap.task import Design


def fill_store():
    for name, config in stored.CONFIGS.items():
        Path(f"{name}.yaml").write_text(json.dumps(config))
    runs = truthgap.sweep("toy.yaml", store=".").runs
    iris = load_iris().data[::50]
    values = {
        "runs": runs[["run_id", "model", "run_hash", "test_acc", "aug_norm"]].to_dict("records"),
        "models": {run: truthgap.load_model(run, store=".").predict_proba(iris).tolist() for run in runs["run_id"]},
        "tune": truthgap.tune("search.yaml", store=".").values,
        "leaderboard": truthgap.leaderboard("board.yaml", store=".").values,
        "studies": {"drug": truthgap.analyze("drug", simulated=True, store=".").values},
    }
    with closing(sqlite3.connect("mlflow.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return values


def fit_models():
    table, _ = stored.trees()
    labels, probabilities = table.pop("kind"), {}
    for name, (recipe, settings) in stored.MODELS.items():
        model = truthgap.RobustClassifier(recipe, settings=settings, epochs=4).fit(table, labels)
        model.save(f"{name}.npz")
        Path(f"{name}.pickle").write_bytes(pickle.dumps(model))
        probabilities[name] = model.predict_proba(table[::10]).tolist()
    encoder = truthgap.TableEncoder(text_components=2).fit(table)
    Path("encoder.pickle").write_bytes(pickle.dumps(encoder))
    return {"probabilities": probabilities, "features": encoder.transform(table[::30]).tolist()}


def review_twice():
    """A third review waits."""
    table, true = stored.trees()
    table.to_csv("trees.csv", index=False)
    options = {"epochs": 2, "folds": 2, "review": 10, "out": "audit"}
    truthgap.audit("trees.csv", "kind", **options)
    answers = {}
    for _ in range(2):
        review = pd.read_csv("audit/review.csv", dtype=str)
        rows = review["row"].astype(int)
        review["verified"] = ["ok" if true[row] == table["kind"][row] else true[row] for row in rows]
        answers |= {row: true[row] for row in rows}
        review.to_csv("audit/review.csv", index=False)
        truthgap.audit("trees.csv", "kind", verified="audit/review.csv", **options)
    return {"answers": {table["id"][row]: label for row, label in answers.items()}}


def record_task():
    server = truthgap.task_server("recordings", port=0, design=Design(observations=4))
    client, address = server.app.test_client(), f"http://127.0.0.1:{server.port}"
    where = {"base_url": address, "headers": {"Origin": address}}
    for name, n_answered in (("s1", 4), ("s2", 2), ("s3", None)):
        session = client.post("/sessions", json={"name": name, "task": "magnitude"}, **where).json["id"]
        if n_answered:
            times = [{"shown_ms": 1500 * k, "answered_ms": 1500 * (k + 1)} for k in range(n_answered)]
            responses = [{"estimate": 0.4, "tab_hidden_ms": 0, **each} for each in times]
            client.post(f"/sessions/{session}", json={"responses": responses}, **where)
    server.server_close()
    return {"states": {"s1": "finished", "s2": "unfinished", "s3": "never saved"}}


def main(out):
    recorded = {}
    left_out = shutil.ignore_patterns("*-wal", "*-shm", "*.lock", "lock", "locks", "__pycache__")
    for name, fill in {"store": fill_store, "models": fit_models, "audit": review_twice, "task": record_task}.items():
        with TemporaryDirectory() as scratch:
            Path(scratch, name).mkdir()
            os.chdir(Path(scratch, name))
            recorded[name] = fill()
            os.chdir(scratch)
            shutil.make_archive(str(out / name), "zip", shutil.copytree(name, "kept", ignore=left_out))
            os.chdir(out)
    lines = (f"{json.dumps(part)}: {json.dumps(content)}" for part, content in recorded.items())
    (out / "release.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
