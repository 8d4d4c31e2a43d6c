"""What the report says of clusters."""

import re


def test_the_report_says_what_sets_each_cluster_apart(api):
    rows = [{"spend": 900 + i % 5, "plan": "<gold>", "noise": i % 2} for i in range(20)]
    rows += [{"spend": 100 + i % 5, "plan": "free", "noise": i % 2} for i in range(40)]
    job = api.train(rows=rows, algorithm="kmeans", params={"clusters": 2})
    page = api.http.get(f"/models/{job['model']}/versions/1/report").text
    table = re.search(r"What sets each cluster apart.*?</table>", page, re.DOTALL)[0]
    assert "spend is higher: 902, against 102" in table
    assert "plan is “&lt;gold&gt;” in 100%, against 0%" in table
    assert "33%" in table
    assert "noise" not in table
