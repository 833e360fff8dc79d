//! PCI addresses and ids.

use std::str::FromStr;

use super::parse::serialize_by_display;
use crate::model::parse::deserialize_by_parsing;

/// The vendor id of EFA.
pub(crate) const AMAZON: u16 = 0x1d0f;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// The device's directory in sysfs.
    pub fn directory(self) -> String {
        format!("sys/bus/pci/devices/{self}")
    }

    /// The address of the first function of the same card.
    pub fn card(self) -> Self {
        Self { function: 0, ..self }
    }
}

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        let parse = || {
            let (domain, rest) = text.split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            let domain = u32::from_str_radix(domain, 16).ok()?;
            Some(Self { domain, bus: byte(bus)?, device: byte(device)?, function: byte(function)? })
        };
        parse().ok_or_else(|| format!("{text:?} is not a PCI address such as 0000:c1:00.0"))
    }
}

serialize_by_display!(PciAddress);
deserialize_by_parsing!(PciAddress);

/// Display controllers, and the processing accelerators that an MI300 counts as.
pub fn is_gpu_class(class: u16) -> bool {
    matches!(class >> 8, 0x03 | 0x12)
}

/// A physical function of a ConnectX-7. Four of them for InfiniBand on one device are the card through which an HGX B200 or
/// B300 manages its NVSwitches: no card for a fabric has more than two such ports.
pub fn is_connectx_7(vendor: u16, device: u16) -> bool {
    (vendor, device) == (0x15b3, 0x1021)
}

/// The MI300A, whose CPUs and GPUs have one memory.
pub fn is_apu(vendor: u16, device: u16) -> bool {
    (vendor, device) == (0x1002, 0x74a0)
}

/// Whether an Intel GPU at `card` is a processor's integrated graphics, which sit at 0000:00:02.0. A virtual machine puts
/// discrete cards on bus 0 too, but in later slots or in other domains.
pub fn is_intel_integrated(card: PciAddress) -> bool {
    (card.domain, card.bus) == (0, 0) && card.device <= 2
}
