"""Reading an output of `batch` that exists, so that `eval` can score it without a model.

With the input at hand, the gold comes from a `Dataset`:

    with Dataset(source, task, gold) as dataset, Output("answers.csv", note) as output:
        for labelled in dataset:
            answers = output.answers(labelled)  # For `cells_of`. None, and named, if the id has no row.

With only the output and a gold table, `output.dataset` stands in for the input. Its records have no
"transcript" in their `data`. If `task.questions` is None, the output's columns are the fields.

    if is_output(source):
        with Output(source.path, note, source.encoding) as output, output.dataset(task, gold) as dataset:
            ...  # As above. `dataset` also takes `gold_encoding` and `limit`.

An answer has "id", "value" and "error". It has "confidence" and "usage" only where the file does, and a
table's "usage" has only "output_tokens". `output.warnings` is complete once the `with` block has ended.
"""
