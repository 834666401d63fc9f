"""What passes between the supervisor and its workers: messages, and the values that they carry."""
