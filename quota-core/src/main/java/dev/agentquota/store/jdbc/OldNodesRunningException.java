package dev.agentquota.store.jdbc;

/** Thrown while nodes of the release that wrote format 1 still use the database. */
final class OldNodesRunningException extends JdbcSetupException {
    private static final long serialVersionUID = 1L;

    OldNodesRunningException(int nodeCount) {
        super(
                nodeCount
                        + " node(s) of an earlier release still use the database. This upgrade changes the stored format, so stop all old nodes first (on Kubernetes, deploy it with strategy: Recreate)");
    }
}
