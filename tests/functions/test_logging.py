"""What running a function leaves in the log."""


def test_a_model_field_set_to_another_type_is_published_and_not_logged(local):
    local.operators("""
        import pydantic

        class Patient(pydantic.BaseModel):
            age: int

        def describe(patient: Patient) -> Patient:
            patient.age = f"confidential {patient.age}"
            return patient
    """)
    local.service([{"operator": "map", "uses": "describe"}])
    local.produce("@in", [{"age": 41}])
    assert "confidential" not in local.drain().stderr
    assert local.values("@out") == [{"age": "confidential 41"}]
