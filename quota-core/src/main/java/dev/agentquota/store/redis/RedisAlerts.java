package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.StoredAlert;
import dev.agentquota.store.redis.connection.LuaScript;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import dev.agentquota.store.redis.connection.Structs;
import io.lettuce.core.ZAddArgs;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * One shard's alerts that await delivery: a hash from each id to the time at which it was raised and the alert, and a
 * sorted set of the ends of their leases. The decision script adds them.
 */
record RedisAlerts(RedisConnectionManager connection, RedisKeyLayout layout, String shard) {
    static byte[] encodeAlert(StoredAlert alert) {
        return new BinaryWriter(256)
                .writeString(alert.id())
                .writeString(alert.quota())
                .writeNullableString(alert.key())
                .writeBytes(alert.payload())
                .toByteArray();
    }

    private static StoredAlert decodeAlert(byte[] value) {
        BinaryReader in = new BinaryReader(Arrays.copyOfRange(value, Double.BYTES, value.length));
        return new StoredAlert(in.readString(), in.readString(), in.readNullableString(), in.readBytes());
    }

    static byte[] encodeId(String alertId) {
        return toBytes(RedisKeyLayout.escape(alertId, false));
    }

    /** Blocks. */
    List<StoredAlert> leaseAlerts(int maxCount, long now, long leaseMicros) {
        List<byte[]> values = connection.runScript(LuaScript.LEASE_ALERTS.createCall(
                List.of(layout.getAlertsKey(shard), layout.getAlertLeasesKey(shard)),
                now,
                now + leaseMicros,
                maxCount,
                StoredAlert.RETENTION_MICROS));
        return values.stream()
                .sorted(Comparator.comparingDouble(value -> Structs.wrap(value).getDouble()))
                .map(RedisAlerts::decodeAlert)
                .toList();
    }

    CompletableFuture<Void> renewLease(String alertId, long leaseEndsAt) {
        return connection
                .sendCommand(redis -> redis.zadd(
                        toBytes(layout.getAlertLeasesKey(shard)),
                        ZAddArgs.Builder.xx(),
                        (double) leaseEndsAt,
                        encodeId(alertId)))
                .thenAccept(_ -> {});
    }

    /** Deletes an alert. If only its lease remains, the next lease removes that. */
    CompletableFuture<Void> deleteAlert(String alertId) {
        return CompletableFuture.allOf(
                connection.sendCommand(redis -> redis.hdel(toBytes(layout.getAlertsKey(shard)), encodeId(alertId))),
                connection.sendCommand(
                        redis -> redis.zrem(toBytes(layout.getAlertLeasesKey(shard)), encodeId(alertId))));
    }

    /** Blocks. */
    void eraseKeys(String quota, KeySelector selector) {
        connection.scanHash(
                layout.getAlertsKey(shard),
                fields -> fields.values().stream()
                        .map(RedisAlerts::decodeAlert)
                        .filter(alert -> alert.quota().equals(quota) && selector.matches(alert.key()))
                        .forEach(alert -> connection.awaitReply(deleteAlert(alert.id()))));
    }
}
