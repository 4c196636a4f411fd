//! The filters of the older tc on a device.

use futures::TryStreamExt;
use rtnetlink::packet_route::tc::{TcAttribute, TcMessage};

use super::Netlink;
use crate::bpf::{Filter, Hook};

impl Netlink {
    /// The filters that a packet meets on a hook, in order.
    pub(crate) async fn filters(&self, hook: Hook) -> Result<Vec<Filter>, rtnetlink::Error> {
        let request = self.0.traffic_filter(hook.ifindex.cast_signed()).get();
        let request = if hook.is_egress { request.egress() } else { request.ingress() };
        let messages: Vec<TcMessage> = request.execute().try_collect().await?;
        let is_jumped_to = |it: &TcAttribute| matches!(it, TcAttribute::Chain(1..));
        let filter = |message: TcMessage| {
            let (priority, handle) = (message.header.info >> 16, message.header.handle.into());
            // One without a handle only heads the filters of its priority.
            let is_met = handle != 0 && !message.attributes.iter().any(is_jumped_to);
            Some(Filter { priority: priority.try_into().ok()?, handle }).filter(|_| is_met)
        };
        Ok(messages.into_iter().filter_map(filter).collect())
    }
}
