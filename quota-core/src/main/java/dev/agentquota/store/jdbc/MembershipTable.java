package dev.agentquota.store.jdbc;

import java.util.List;
import java.util.function.Supplier;

/** The table of running nodes. A membership expires after one lease, measured on the database clock. */
final class MembershipTable {
    static final TableDefinition TABLE = TableDefinition.of("agent_quota_nodes", "id", "node", "keep_until");

    private MembershipTable() {}

    static void renewMembership(SqlSession session, long nodeId, long expiresAt) {
        session.writeRows(TABLE, TableDefinition.WriteMode.PUT, List.of(List.of(toRowId(nodeId), nodeId, expiresAt)));
    }

    /** Queues a query for the ids of the nodes that are live at {@code time}, in ascending order. */
    static Supplier<List<Long>> queryLiveNodes(SqlSession session, long time) {
        return session.queueQuery(
                "SELECT node FROM agent_quota_nodes WHERE keep_until > ? ORDER BY node", row -> row.getLong(1), time);
    }

    static void removeNode(SqlSession session, long nodeId) {
        session.deleteRows(TABLE, List.of(toRowId(nodeId)));
    }

    private static RowId toRowId(long nodeId) {
        return new RowId(0, nodeId);
    }
}
