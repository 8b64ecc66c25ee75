//! Workflows, and tasks and stores whose methods are in JavaScript.
