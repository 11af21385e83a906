//! Flags, variables, profiles and the settings file, turned into what is wanted.
