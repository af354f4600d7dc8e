"""The trusted core. A mistake here could prove a falsehood; docs/trust.md says what it assumes."""
