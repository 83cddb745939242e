package dev.agentquota.store;

/**
 * The fair-queuing state of a waiting call's key on its node, for one quota's total. A store uses it to order the
 * waiters of all nodes. Usage is in microseconds of the total, divided by the key's weight.
 *
 * @param fairnessGroup the group of keys whose usage is compared: the call's urgency, plus 5 for borrowers
 * @param urgency the highest urgency in that queue, whose dispatch position an aged call takes
 * @param virtualFinishTime the usage of the key that is next in dispatch order, as last known to the node
 * @param virtualTime the settled usage of the first key in the group
 * @param estimate the amount that the call adds to its key's usage
 * @param correction the usage of the key's calls on this node beyond what the store has counted
 * @param wasIdle whether the key was idle, and so starts no lower than the cluster's virtual time
 * @param isOnlyKey whether no other key waits on this node
 * @param backlog a lower bound on the calls that wait for such a dispatch on this node, including this one
 */
public record FairShare(
        String quota,
        String key,
        int fairnessGroup,
        int urgency,
        double virtualFinishTime,
        double virtualTime,
        double estimate,
        double correction,
        boolean wasIdle,
        boolean isOnlyKey,
        int backlog) {

    /**
     * The usage that a store has counted over all nodes, after granting the call.
     *
     * @param usage the usage of the call's key
     * @param virtualTime the starting usage of a key that was idle. It decreases only if the store has evicted the
     *     group.
     * @param hasPromotionDebt whether the nodes together have promoted more aged calls than their share of grants
     */
    public record ClusterUsage(String quota, double usage, double virtualTime, boolean hasPromotionDebt) {}
}
