"""Every setting that a study's or the task's messages offer is followed in some test."""

import re
from pathlib import Path

from advice import offers_in_source

# These name a setting that the user gave, or one that explains a remark. They say nothing to do with it.
MENTIONS = {
    *("run.analyze:simulated", "analysis.analyze:model", "analysis.analyze:fit_models", "data.get_part:part"),
    *("data.sessions_in:circular", "data.sessions_in:noise_column", "design.validate_no_row_filters:*"),
    *("filters.selected:keep", "filters.selected:drop", "filters.people_beyond:*", "filters._validate_values:*"),
    *("analysis._compared:compared", "models.regressors:regressors_model", "user_model.load_models:model"),
    "sessions.with_noise:magnitude.noise",
}
NEEDS_A_FULL_MEMORY = {"recordings.reading:workers"}


def test_each_offer_is_followed():
    texts = (file.read_text(encoding="utf-8") for file in Path(__file__).parent.glob("*/test_*.py"))
    words = {word for text in texts if "from advice import" in text for word in re.findall(r"\w+\.\w+:[\w.*#]+", text)}
    offers = list(offers_in_source().values())
    assert len(offers) == len(set(offers)), "two files of one name have functions of one name"
    assert set(offers) - words == MENTIONS | NEEDS_A_FULL_MEMORY
