# The calls beside this file are made up, and train.csv and test.csv are model-labelled.
system: You analyse support calls.
max_tokens: 32
questions:
  - id: reason
    prompt: Why did the customer call? Choose damaged, late, return or advice.
    choice: [damaged, late, return, advice]
  - id: case
    prompt: Give the customer's name and the order number, or null if one is not said. Answer as JSON.
    schema:
      type: object
      properties:
        name: {type: [string, "null"]}
        order: {type: [integer, "null"]}
      required: [name, order]
      additionalProperties: false
