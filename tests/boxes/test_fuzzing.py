from itertools import islice

from tests.boxes.fuzzing import outcomes


def test_damaged_files_give_a_result_or_one_line(tmp_path):
    assert set(islice(outcomes(tmp_path, seed=0), 500)) == {"read", "refused"}
