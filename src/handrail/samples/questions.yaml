system: You analyse support calls.
questions:
  - id: customer
    prompt: What is the customer's full name, and which city was the order delivered to? Answer as JSON.
    schema:
      type: object
      properties:
        name: {type: string, maxLength: 40}
        city: {type: string, maxLength: 40}
      required: [name, city]
      additionalProperties: false
  - id: order_number
    prompt: What is the order number? Answer with the number only.
    schema: {type: integer, minimum: 0, maximum: 99999999}
  - id: product
    prompt: Which appliance is the call about? Answer with one word.
    choice: [Fridge, Oven, Dishwasher, Television]
  - id: error_code
    prompt: Which error code does the display show? Answer with the code only.
    regex: "[A-Z][0-9]{1,3}"
  - id: refund
    prompt: Did the agent promise a refund, and of how many pounds? Answer as JSON.
    schema:
      type: object
      properties:
        refund_promised: {type: boolean}
        refund_pounds: {type: integer, minimum: 0, maximum: 10000}
      required: [refund_promised, refund_pounds]
      additionalProperties: false
  - id: visit
    prompt: On which day will the engineer come, and which part will be replaced? Answer as JSON.
    schema:
      type: object
      properties:
        day: {enum: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]}
        part: {type: string, maxLength: 40}
      required: [day, part]
      additionalProperties: false
  - id: summary
    prompt: Describe the customer's problem in one short sentence. Answer as JSON.
    schema:
      type: object
      properties:
        problem: {type: string, maxLength: 200}
      required: [problem]
      additionalProperties: false
