import json


def schema() -> None:
    """Print the JSON Schema of graph files, for editors."""
    from flowdet.graph.render.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
