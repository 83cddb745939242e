package dev.agentquota.store.local;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.StoreHost;
import dev.agentquota.store.StoredAlert;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;

/** The pending alerts of a {@link LocalStore}. The lock of the {@link ChangeFeed} guards them. */
public final class LocalAlerts {
    private record PendingAlert(StoredAlert alert, long raisedAt, long leaseEnd) {
        PendingAlert withLeaseEnd(long newLeaseEnd) {
            return new PendingAlert(alert, raisedAt, newLeaseEnd);
        }
    }

    private final ChangeFeed feed;
    private final StoreHost host;

    /** By id, oldest first. */
    private final Map<String, PendingAlert> pendingAlerts = new LinkedHashMap<>();

    LocalAlerts(ChangeFeed feed, StoreHost host) {
        this.feed = feed;
        this.host = host;
    }

    /** Stores an alert. The caller holds the lock. */
    void addAlert(StoredAlert alert, long leaseMicros) {
        long now = host.getNowMicros();
        pendingAlerts.put(alert.id(), new PendingAlert(alert, now, now + leaseMicros));
        feed.getListener()
                .onAlertChanged(
                        alert.id(),
                        new BinaryWriter(256)
                                .writeString(alert.id())
                                .writeString(alert.quota())
                                .writeNullableString(alert.key())
                                .writeBytes(alert.payload())
                                .writeLong(now)
                                .toByteArray());
    }

    /** Restores the alerts of an earlier process, with no lease. The caller holds the lock. */
    public void restoreAll(List<byte[]> encodedAlerts) {
        encodedAlerts.stream()
                .map(BinaryReader::new)
                .map(in -> new PendingAlert(
                        new StoredAlert(in.readString(), in.readString(), in.readNullableString(), in.readBytes()),
                        in.readLong(),
                        0))
                .sorted(Comparator.comparingLong(PendingAlert::raisedAt))
                .forEach(pending -> pendingAlerts.put(pending.alert.id(), pending));
    }

    List<StoredAlert> leaseAlerts(int maxCount, long leaseMicros) {
        return feed.callLocked(() -> {
            long now = host.getNowMicros();
            removeAll(pending -> pending.raisedAt + StoredAlert.RETENTION_MICROS <= now);
            List<PendingAlert> leased = pendingAlerts.values().stream()
                    .filter(pending -> pending.leaseEnd <= now)
                    .limit(maxCount)
                    .toList();
            leased.forEach(pending -> pendingAlerts.put(pending.alert.id(), pending.withLeaseEnd(now + leaseMicros)));
            return leased.stream().map(PendingAlert::alert).toList();
        });
    }

    void renewLease(String alertId, long leaseMicros) {
        feed.runLocked(() -> pendingAlerts.computeIfPresent(
                alertId, (_, pending) -> pending.withLeaseEnd(host.getNowMicros() + leaseMicros)));
    }

    void removeAlert(String alertId) {
        feed.runLocked(() -> {
            if (pendingAlerts.remove(alertId) != null) {
                feed.getListener().onAlertChanged(alertId, null);
            }
        });
    }

    void eraseKeys(String quota, KeySelector selector) {
        removeAll(pending -> pending.alert.quota().equals(quota) && selector.matches(pending.alert.key()));
    }

    private void removeAll(Predicate<PendingAlert> condition) {
        pendingAlerts.values().stream().filter(condition).toList().forEach(pending -> removeAlert(pending.alert.id()));
    }
}
