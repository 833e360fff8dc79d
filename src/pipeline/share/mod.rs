pub(super) mod claim;
pub(super) mod meet;
