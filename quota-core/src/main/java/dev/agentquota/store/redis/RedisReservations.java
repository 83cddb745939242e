package dev.agentquota.store.redis;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.store.ReservationId;
import dev.agentquota.store.redis.connection.LuaScript;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import dev.agentquota.store.remote.protocol.ReservationEntry;
import io.lettuce.core.ScoredValue;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.function.LongPredicate;
import java.util.stream.Collectors;

/** Finds the reservations that reservations.lua has stored in one shard. All methods block. */
final class RedisReservations {
    private final RedisConnectionManager connection;
    private final RedisKeyLayout layout;
    private final String shard;
    private final String ownersKey;
    private final String revisedKey;

    RedisReservations(RedisConnectionManager connection, RedisKeyLayout layout, String shard) {
        this.connection = connection;
        this.layout = layout;
        this.shard = shard;
        ownersKey = layout.getShardKey(shard, "reservation-owners");
        revisedKey = layout.getShardKey(shard, "reservations");
    }

    /** Returns the keys that reservations.lua expects after the reply's, in its order. */
    static List<String> listScriptKeys(RedisKeyLayout layout, String shard, long nodeId) {
        return List.of(
                layout.getReservationsKey(shard, nodeId),
                layout.getShardKey(shard, "reservation-owners"),
                layout.getShardKey(shard, "reservations"),
                layout.getShardKey(shard, "reservation-deadlines"),
                layout.getShardKey(shard, "reservations-owned"),
                layout.getShardKey(shard, "reservations-detached"),
                layout.getJournalKey(shard));
    }

    /** Returns open reservations whose deadline has passed or, if {@code includeOrphans}, whose owner is not live. */
    List<ReservationEntry> findDue(long now, boolean includeOrphans, long leaseMicros, int maxCount) {
        // The members are read last, so that the owner of each of these has joined by then.
        List<ScoredValue<byte[]>> owners = listOwners();
        List<ReservationId> ownedIds = !includeOrphans
                ? List.of()
                : connection
                        .runCommand(redis -> redis.smembers(toBytes(layout.getShardKey(shard, "reservations-owned"))))
                        .stream()
                        .map(RedisReservations::parseId)
                        .toList();
        LongPredicate isOrphaned = _ -> false;
        if (includeOrphans && !(owners.isEmpty() && ownedIds.isEmpty())) {
            Set<Long> liveNodeIds = listLiveNodes(connection, layout, now);
            isOrphaned = nodeId -> !liveNodeIds.contains(nodeId);
        }

        List<ReservationEntry> entries = decodeFields(
                connection.runScript(LuaScript.FIND_DUE_REVISED.createCall(
                        List.of(revisedKey, layout.getShardKey(shard, "reservation-deadlines")), now, maxCount)),
                ReservationFormat::decodeRevised);
        for (ReservationId id : ownedIds) {
            if (entries.size() < maxCount && isOrphaned.test(id.nodeId())) {
                findRevised(id)
                        .filter(entry -> entry.deadline() > now && entry.responseId() == null)
                        .ifPresent(entries::add);
            }
        }
        for (ScoredValue<byte[]> owner : owners) {
            long nodeId = parseNodeId(owner);
            long dueBy = isOrphaned.test(nodeId) ? Long.MAX_VALUE : now;
            if (entries.size() < maxCount && owner.getScore() <= dueBy) {
                entries.addAll(decodeFields(
                        connection.runScript(LuaScript.FIND_DUE_INITIAL.createCall(
                                List.of(layout.getReservationsKey(shard, nodeId), ownersKey),
                                nodeId,
                                dueBy,
                                maxCount - entries.size())),
                        ReservationFormat::decodeInitial));
            }
        }
        // An admission shows that its node was alive then, even if a late heartbeat or a clock step ended its lease.
        entries.removeIf(entry -> entry.deadline() > now && entry.admittedAt() + leaseMicros > now);
        return entries;
    }

    static Set<Long> listLiveNodes(RedisConnectionManager connection, RedisKeyLayout layout, long now) {
        return connection.runCommand(redis -> redis.zrangeWithScores(toBytes(layout.getNodesKey()), 0, -1)).stream()
                .filter(node -> node.getScore() > now)
                .map(RedisReservations::parseNodeId)
                .collect(Collectors.toSet());
    }

    Optional<ReservationEntry> findDetached(String responseId) {
        byte[] id = connection.runCommand(redis -> redis.hget(
                toBytes(layout.getShardKey(shard, "reservations-detached")),
                toBytes(RedisKeyLayout.escape(responseId, false))));
        return id == null ? Optional.empty() : findRevised(parseId(id));
    }

    /** Passes every reservation and tombstone. One that changes meanwhile may be passed twice. */
    void forEachEntry(Consumer<ReservationEntry> consumer) {
        for (ScoredValue<byte[]> owner : listOwners()) {
            connection.scanHash(
                    layout.getReservationsKey(shard, parseNodeId(owner)),
                    fields -> fields.forEach(
                            (id, value) -> consumer.accept(ReservationFormat.decodeInitial(parseId(id), value))));
        }
        connection.scanHash(
                revisedKey,
                fields -> fields.forEach(
                        (id, value) -> consumer.accept(ReservationFormat.decodeRevised(parseId(id), value))));
    }

    private List<ScoredValue<byte[]>> listOwners() {
        return connection.runCommand(redis -> redis.zrangeWithScores(toBytes(ownersKey), 0, -1));
    }

    /** Returns the revised reservation with this id, if it is open. */
    private Optional<ReservationEntry> findRevised(ReservationId id) {
        return Optional.ofNullable(connection.runCommand(redis -> redis.hget(toBytes(revisedKey), toBytes(id))))
                .map(value -> ReservationFormat.decodeRevised(id, value))
                .filter(entry -> entry.status().isOpen());
    }

    private static List<ReservationEntry> decodeFields(
            List<byte[]> idsAndValues, BiFunction<ReservationId, byte[], ReservationEntry> decoder) {
        List<ReservationEntry> entries = new ArrayList<>();
        for (int i = 0; i < idsAndValues.size(); i += 2) {
            entries.add(decoder.apply(parseId(idsAndValues.get(i)), idsAndValues.get(i + 1)));
        }
        return entries;
    }

    private static ReservationId parseId(byte[] text) {
        return ReservationId.parse(new String(text, UTF_8));
    }

    private static long parseNodeId(ScoredValue<byte[]> member) {
        return Long.parseLong(new String(member.getValue(), UTF_8));
    }
}
