package dev.agentquota.store.jdbc;

import static java.util.Objects.requireNonNull;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;

/** The alerts that await delivery. */
final class AlertTable {
    static final TableDefinition TABLE =
            TableDefinition.of("agent_quota_alerts", "id", "", "leased_until keep_until body");

    private AlertTable() {}

    static void insertAlerts(SqlSession session, List<StoreOperation.RaiseAlert> operations, long now) {
        SortedMap<RowId, List<?>> rows = new TreeMap<>();
        for (StoreOperation.RaiseAlert operation : operations) {
            StoredAlert alert = requireNonNull(operation.alert());
            byte[] body = new BinaryWriter(256)
                    .writeString(alert.id())
                    .writeString(alert.quota())
                    .writeNullableString(alert.key())
                    .writeBytes(alert.payload())
                    .toByteArray();
            rows.put(
                    RowId.of(alert.id()),
                    List.of(
                            RowId.of(alert.id()),
                            now + operation.leaseMicros(),
                            now + StoredAlert.RETENTION_MICROS,
                            body));
        }
        session.writeRows(TABLE, TableDefinition.WriteMode.PUT, List.copyOf(rows.values()));
    }

    static List<StoredAlert> leaseAlerts(SqlSession session, int maxCount, long now, long leaseMicros) {
        List<StoredAlert> alerts = session.queueQuery(
                        "SELECT body FROM agent_quota_alerts WHERE leased_until <= ? AND keep_until > ? ORDER BY keep_until LIMIT "
                                + maxCount + " FOR UPDATE SKIP LOCKED",
                        AlertTable::readAlert,
                        now,
                        now)
                .get();
        alerts.forEach(alert -> renewLease(session, alert.id(), now + leaseMicros));
        return alerts;
    }

    static void renewLease(SqlSession session, String alertId, long leasedUntil) {
        session.queueStatement(
                "UPDATE agent_quota_alerts SET leased_until = ? WHERE id = ?", leasedUntil, RowId.of(alertId));
    }

    static void deleteAlert(SqlSession session, String alertId) {
        session.deleteRows(TABLE, List.of(RowId.of(alertId)));
    }

    static void deleteAlertsOfKeys(SqlSession session, String quota, KeySelector selector) {
        List<RowId> ids = new ArrayList<>();
        session.streamQuery("SELECT body FROM agent_quota_alerts", List.of(), AlertTable::readAlert, alert -> {
            if (alert.quota().equals(quota) && selector.matches(alert.key())) {
                ids.add(RowId.of(alert.id()));
            }
        });
        session.deleteRows(TABLE, ids);
    }

    private static StoredAlert readAlert(ResultSet row) throws SQLException {
        BinaryReader in = new BinaryReader(row.getBytes(1));
        return new StoredAlert(in.readString(), in.readString(), in.readNullableString(), in.readBytes());
    }
}
