//! What the vendor's runtime itself shows a process, which `where --runtime` adds to its line.

use serde::{Deserialize, Serialize};

use super::Whereabouts;
use crate::model::pci::PciAddress;
use crate::model::text::abridged;
use crate::model::{COMPLAINT_LIMIT, GpuIndex, Identified, Node, RuntimeAnswer, Vendor};
use crate::plan;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RuntimeView {
    /// `CUDA`, `HIP` or `Level Zero`.
    pub name: String,
    pub status: RuntimeStatus,
    /// The address of each of its devices, in its order.
    pub pci: Vec<PciAddress>,
    /// Those devices that the kernel's files have too, numbered as on the whole node.
    pub gpus: Vec<GpuIndex>,
    /// Whether the process's cores are far from those GPUs.
    pub far: bool,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(crate) enum RuntimeStatus {
    /// It shows the GPUs that gpurun reads from the variables.
    Agrees,
    Differs,
    Failed,
    #[default]
    Absent,
}

impl RuntimeView {
    /// `by_variables` is the process as gpurun sees it without the runtime.
    pub(crate) fn of(vendor: Vendor, answer: RuntimeAnswer, node: &Node, by_variables: &Whereabouts) -> Self {
        let name = vendor.runtime().to_owned();
        let (status, why) = match answer {
            RuntimeAnswer::Absent(why) => (RuntimeStatus::Absent, why),
            RuntimeAnswer::Failed(why) => (RuntimeStatus::Failed, why),
            RuntimeAnswer::Devices(devices) => {
                let shown = Identified::of(&devices, node, &by_variables.visible);
                let agrees = shown.is(&by_variables.visible, node);
                return Self {
                    name,
                    status: if agrees { RuntimeStatus::Agrees } else { RuntimeStatus::Differs },
                    pci: devices.iter().map(|device| device.pci).collect(),
                    far: if agrees {
                        by_variables.gpu_far
                    } else {
                        plan::is_far(node, &shown.gpus, &by_variables.cpus)
                    },
                    gpus: shown.gpus,
                    error: None,
                };
            }
        };
        Self { name, status, error: Some(abridged(&why, COMPLAINT_LIMIT)), ..Self::default() }
    }
}

impl Whereabouts {
    /// Takes the runtime's word for the GPUs, where it differs from the variables'.
    pub(crate) fn believe_runtime(&mut self) {
        let Some(runtime) = self.runtime.as_ref().filter(|it| it.status == RuntimeStatus::Differs) else { return };
        self.visible.clone_from(&runtime.gpus);
        self.gpus.clone_from(&runtime.gpus);
        self.gpu_far = runtime.far;
        // The number by which the program was to find gpurun's choice now means another GPU.
        self.gpus_chosen = false;
    }
}
