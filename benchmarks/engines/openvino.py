"""OpenVINO GenAI on the same GGUF: the transcript first, then all questions in a continuous batch."""

import itertools
import json

import numpy as np
import openvino
import openvino_genai as genai

from benchmarks.engines.protocol import Question, Reply, Task, report, shared_start


def main() -> None:
    task = Task.read()
    scheduler = genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    pipeline = genai.ContinuousBatchingPipeline(
        task.gguf, scheduler, "CPU", {"INFERENCE_NUM_THREADS": task.threads}
    )
    tokenizer = pipeline.get_tokenizer()

    def generate(questions: list[Question], max_tokens: int) -> list[list[int]]:
        configs = []
        for question in questions:
            config = genai.GenerationConfig(max_new_tokens=max_tokens, ignore_eos=question.schema is None)
            config.set_eos_token_id(tokenizer.get_eos_token_id())
            if question.schema is not None:
                config.structured_output_config = genai.StructuredOutputConfig(
                    json_schema=json.dumps(question.schema)
                )
            configs.append(config)
        prompts = [openvino.Tensor(np.array([question.ids], np.int64)) for question in questions]
        return [list(result.m_generation_ids[0]) for result in pipeline.generate(prompts, configs)]

    def answer() -> list[Reply]:
        written = []
        for calls in [task.calls] if task.together else [[call] for call in task.calls]:
            if starts := [Question(shared_start(call), None) for call in calls if len(call) > 1]:
                generate(starts, 1)
            written += generate(list(itertools.chain(*calls)), task.max_tokens)
        return [Reply(tokenizer.decode(ids), None, len(ids)) for ids in written]

    generate([Question([1, 2], {"type": "boolean"})], 2)
    report(answer)


if __name__ == "__main__":
    main()
