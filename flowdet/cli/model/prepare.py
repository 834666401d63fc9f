from typing import Annotated

import typer

from flowdet.cli.model.options import FactSettings, ModelName, Output, check_not_the_model, printing_notes
from flowdet.cli.output_files import Overwrite, check_output, save


def prepare(
    model: ModelName,
    output: Output,
    settings: FactSettings = None,
    keep_size: Annotated[bool, typer.Option("--keep-size", help="Leave a fixed size fixed.")] = False,
    keep_input: Annotated[bool, typer.Option("--keep-input", help="Leave the input float NCHW.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Cut the Detect tail, take packed int8 input, free the size, store the metadata, and verify."""
    from flowdet.model.files import check_not_compiled
    from flowdet.workshop.exporting import preparation
    from flowdet.workshop.graph_inputs import stated_detector

    check_not_compiled(model)
    with printing_notes():
        detector = stated_detector(model, settings or (), only_facts=True)
        check_not_the_model(output, detector.file.path)
        check_output(output, overwrite)
        detector.facts.with_anchors()  # says so if the anchors are assumed
        prepared = preparation.prepare(detector, dynamic=not keep_size, packed=not keep_input)
    save(output, prepared.model.SerializeToString())
    print("\n".join(prepared.steps))
    print(
        f"Verified against the original on a test picture: cosine similarity "
        f"{prepared.similarity.cosine:.6f}, largest difference {prepared.similarity.largest:.2g}."
    )
    print(f"Wrote {output}. Run it with: flowdet run {detector.facts.graph} model={output}")
