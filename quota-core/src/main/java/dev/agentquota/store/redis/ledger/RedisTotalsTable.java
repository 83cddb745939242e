package dev.agentquota.store.redis.ledger;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;
import static dev.agentquota.store.redis.connection.RedisKeyLayout.escapeKey;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.KeySelector;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import io.lettuce.core.KeyValue;
import java.time.YearMonth;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/**
 * One month of a quota's totals. A hash has a row for each combination of key, user, agent, model and tool, with all of
 * its days, so a report reads a row once for any range of days. An index of the rows finds those of one key.
 */
final class RedisTotalsTable {
    private final RedisConnectionManager connection;
    private final String quota;
    private final long firstDayOfMonth;
    private final String hashKey;
    private final LexicalIndex index;

    RedisTotalsTable(
            RedisConnectionManager connection, RedisKeyLayout layout, String shard, String quota, YearMonth month) {
        this.connection = connection;
        this.quota = quota;
        firstDayOfMonth = month.atDay(1).toEpochDay();
        hashKey = layout.getTotalsKey(shard, quota, month);
        index = new LexicalIndex(connection, hashKey + ":index");
    }

    LexicalIndex getIndex() {
        return index;
    }

    /** Queues the addition of {@code totals} to their rows. Call it at most once per commit. */
    void addTotals(LedgerTransaction transaction, Collection<LedgerTotal> totals, long ttlMillis) {
        Map<String, List<LedgerTotal>> totalsByRow = new HashMap<>();
        totals.forEach(total -> totalsByRow
                .computeIfAbsent(encodeRowName(total.id()), _ -> new ArrayList<>(2))
                .add(total));
        List<byte[]> fieldsAndValues = new ArrayList<>();
        List<byte[]> newRowNames = new ArrayList<>();
        for (KeyValue<byte[], byte[]> row : fetchRows(totalsByRow.keySet().stream()
                .map(RedisConnectionManager::toBytes)
                .toList())) {
            List<LedgerTotal> rowTotals = new ArrayList<>();
            if (row.hasValue()) {
                decodeRow(row, Long.MIN_VALUE, Long.MAX_VALUE, true, rowTotals::add);
            } else {
                newRowNames.add(row.getKey());
            }
            rowTotals.addAll(totalsByRow.getOrDefault(new String(row.getKey(), UTF_8), List.of()));
            fieldsAndValues.add(row.getKey());
            fieldsAndValues.add(encodeRow(rowTotals));
        }
        transaction.addVariadicCommand("HSET", hashKey, fieldsAndValues);
        transaction.addMembers(index.name(), newRowNames);
        transaction.addCommand("PEXPIRE", hashKey, ttlMillis);
        transaction.addCommand("PEXPIRE", index.name(), ttlMillis);
    }

    /** Passes the totals of some rows in an inclusive range of days. Unless {@code byDay}, a row's days are summed. */
    void readRows(List<byte[]> rowNames, long fromDay, long toDay, boolean byDay, Consumer<LedgerTotal> consumer) {
        for (KeyValue<byte[], byte[]> row : fetchRows(rowNames)) {
            if (row.hasValue()) {
                decodeRow(row, fromDay, toDay, byDay, consumer);
            }
        }
    }

    /** Moves the selected keys' totals to the anonymous key, with one commit for each page of rows. */
    void anonymizeKeys(LedgerTransaction transaction, KeySelector selector, long ttlMillis) {
        for (byte[] prefix : LexicalIndex.getPrefixes(selector)) {
            index.forEachPage(prefix, rowNames -> {
                List<LedgerTotal> totals = new ArrayList<>();
                readRows(
                        rowNames,
                        Long.MIN_VALUE,
                        Long.MAX_VALUE,
                        true,
                        total -> totals.add(total.withId(total.id().anonymize())));
                addTotals(transaction, totals, ttlMillis);
                transaction.addVariadicCommand("HDEL", hashKey, rowNames);
                transaction.addVariadicCommand("ZREM", index.name(), rowNames);
                transaction.commit();
            });
        }
    }

    private List<KeyValue<byte[], byte[]>> fetchRows(List<byte[]> rowNames) {
        return rowNames.isEmpty()
                ? List.of()
                : connection.runCommand(redis -> redis.hmget(toBytes(hashKey), rowNames.toArray(byte[][]::new)));
    }

    private static String encodeRowName(LedgerTotal.Id id) {
        return escapeKey(id.key())
                + '\0'
                + escapeKey(id.user())
                + '\0'
                + escapeKey(id.agent())
                + '\0'
                + escapeKey(id.model())
                + '\0'
                + escapeKey(id.tool());
    }

    /** Each unit has its first and last day, its sum, and then its days, which a report of all of them skips. */
    private byte[] encodeRow(List<LedgerTotal> totals) {
        Map<String, Map<Long, LedgerTotal>> totalsByUnit = new LinkedHashMap<>();
        totals.forEach(total -> totalsByUnit
                .computeIfAbsent(total.id().unit(), _ -> new LinkedHashMap<>())
                .merge(total.id().day(), total, LedgerTotal::plus));
        BinaryWriter out = new BinaryWriter(64);
        totalsByUnit.forEach((unit, totalsByDay) -> {
            BinaryWriter days = new BinaryWriter(64);
            totalsByDay.forEach((day, total) -> days.writeLong(day - firstDayOfMonth)
                    .writeDecimal(total.amount())
                    .writeDecimal(total.creditPaid()));
            LedgerTotal sum =
                    totalsByDay.values().stream().reduce(LedgerTotal::plus).orElseThrow();
            out.writeString(unit)
                    .writeLong(Collections.min(totalsByDay.keySet()) - firstDayOfMonth)
                    .writeLong(Collections.max(totalsByDay.keySet()) - firstDayOfMonth)
                    .writeDecimal(sum.amount())
                    .writeDecimal(sum.creditPaid())
                    .writeBytes(days.toByteArray());
        });
        return out.toByteArray();
    }

    private void decodeRow(
            KeyValue<byte[], byte[]> row, long fromDay, long toDay, boolean byDay, Consumer<LedgerTotal> consumer) {
        String[] names = new String(row.getKey(), UTF_8).split("\0", -1);
        for (int i = 0; i < names.length; i++) {
            names[i] = RedisKeyLayout.unescape(names[i]);
        }
        for (BinaryReader in = new BinaryReader(row.getValue()); in.hasRemaining(); ) {
            String unit = in.readString();
            long firstDay = firstDayOfMonth + in.readLong();
            long lastDay = firstDayOfMonth + in.readLong();
            LedgerTotal sum = new LedgerTotal(createId(names, firstDay, unit), in.readDecimal(), in.readDecimal());
            BinaryReader days = new BinaryReader(in.readBytes());
            if (!byDay && firstDay >= fromDay && lastDay <= toDay) {
                consumer.accept(sum);
                continue;
            }
            List<LedgerTotal> totals = new ArrayList<>();
            while (days.hasRemaining()) {
                long day = firstDayOfMonth + days.readLong();
                LedgerTotal total = new LedgerTotal(createId(names, day, unit), days.readDecimal(), days.readDecimal());
                if (day >= fromDay && day <= toDay) {
                    totals.add(total);
                }
            }
            if (byDay) {
                totals.forEach(consumer);
            } else {
                totals.stream().reduce(LedgerTotal::plus).ifPresent(consumer);
            }
        }
    }

    private LedgerTotal.Id createId(String[] names, long day, String unit) {
        return new LedgerTotal.Id(quota, day, names[0], names[1], names[2], names[3], names[4], unit);
    }
}
