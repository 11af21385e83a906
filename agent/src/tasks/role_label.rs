//! role_label
