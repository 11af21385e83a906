//! data_files
