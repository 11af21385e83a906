//! The slot mover.
use crate::{act::Progress, model::action::*, observe::Pod};
pub async fn perform(_: &Pod, request: &Request, _: &Progress) -> anyhow::Result<Outcome> {
    Ok(Outcome::not_for(request, "cluster"))
}
pub async fn call_off(_: &Pod) -> anyhow::Result<bool> {
    Ok(false)
}
pub async fn welcome_back(_: &Pod, _: Option<&str>) -> anyhow::Result<()> {
    Ok(())
}
pub async fn keep_balanced<A, B, C, D>(_: A, _: B, _: C, _: D) {}
