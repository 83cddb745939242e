package dev.agentquota.store.redis.migration;

import static dev.agentquota.store.redis.connection.RedisConnectionManager.LOG;
import static dev.agentquota.store.redis.connection.RedisConnectionManager.toBytes;
import static dev.agentquota.store.redis.connection.RedisKeyLayout.unescape;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.agentquota.store.IdempotencyEntry;
import dev.agentquota.store.LedgerTotal;
import dev.agentquota.store.redis.connection.LuaScript;
import dev.agentquota.store.redis.connection.RedisConnectionManager;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import dev.agentquota.store.redis.ledger.RedisLedger;
import io.lettuce.core.MapScanCursor;
import io.lettuce.core.ScanArgs;
import io.lettuce.core.ScanCursor;
import io.lettuce.core.ScoredValue;
import io.lettuce.core.ZAddArgs;
import java.lang.System.Logger.Level;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Moves the keys of format 1 to format 2. A key stays in its Cluster slot, and each step either moves data atomically or
 * copies it idempotently before deleting it, so any number of nodes can run this, and can stop at any point. No node
 * serves calls before one of them has set the format marker. Old nodes are fenced out first: their set of nodes and the
 * key states of totals, which each of their batches reads, get a value on which their scripts fail.
 */
public final class RedisFormat1Migration {
    private static final long OLD_NODES_ALIVE = 1;
    private static final long COMPLETE = 2;
    private static final int PAGE_SIZE = 1000;
    private static final String ACCOUNT_SUFFIX = "%purse";

    /** What follows {@link #oldPrefix}: the name of the shard, the kind of key, the quota and the rest. */
    private static final Pattern KEY_PATTERN =
            Pattern.compile("-?([^}]*)}:([a-z]+)(?::([^:]*)(?::(.*))?)?", Pattern.DOTALL);

    private final RedisConnectionManager connection;
    private final RedisKeyLayout layout;
    private final RedisLedger ledger;
    private final String oldPrefix;
    private final Set<String> fencedTotals = new HashSet<>();
    private long keyCount;

    public RedisFormat1Migration(RedisConnectionManager connection, RedisKeyLayout layout, RedisLedger ledger) {
        this.connection = connection;
        this.layout = layout;
        this.ledger = ledger;
        oldPrefix = layout.getFormatPrefix(1);
    }

    /** Blocks until Redis has format 2, and returns true; or returns false, with no change, if an old node is alive. */
    public boolean tryMigrate() {
        String markerKey = layout.getShardKey("", "format");
        long status = connection.<Long>runScript(
                LuaScript.MIGRATE.createCall(List.of(oldPrefix + "}:nodes", markerKey), "fence"));
        if (status == OLD_NODES_ALIVE || status == COMPLETE) {
            return status == COMPLETE;
        }
        connection.scanKeys(oldPrefix, keys -> {
            List<CompletableFuture<?>> steps = new ArrayList<>();
            keys.forEach(key -> migrateKey(key, steps));
            steps.forEach(connection::awaitReply);
        });
        connection.runCommand(redis -> redis.set(toBytes(markerKey), toBytes(2)));
        if (keyCount > 0) {
            LOG.log(Level.INFO, "Migrated " + keyCount + " keys in Redis to format 2");
        }
        return true;
    }

    /** Migrates {@code key}, or adds to {@code steps} the commands that do. */
    private void migrateKey(String key, List<CompletableFuture<?>> steps) {
        String name = key.endsWith(ACCOUNT_SUFFIX) ? key.substring(0, key.length() - ACCOUNT_SUFFIX.length()) : key;
        Matcher parts = KEY_PATTERN.matcher(name.substring(oldPrefix.length()));
        if (!parts.matches() || parts.group(2).equals("nodes")) {
            return;
        }
        keyCount++;
        String shard = unescape(parts.group(1));
        switch (parts.group(2)) {
            case "usage" -> {
                String totalKey = parts.group(4) == null ? name : name.substring(0, oldPrefix.length() + parts.end(3));
                if (fencedTotals.add(totalKey)) {
                    connection.awaitReply(convertKeyState(totalKey, ""));
                }
                if (parts.group(4) != null) {
                    String keyName = parts.group(4).replace("%007b", "{").replace("%007d", "}");
                    steps.add(convertKeyState(
                            totalKey + ':' + RedisKeyLayout.escapeBraces(keyName), totalKey + ':' + keyName));
                }
            }
            case "keys" -> convertLiveKeyIndex(key);
            case "credits" -> convertCreditIds(key, shard, unescape(parts.group(3)));
            case "ledger" ->
                convertTotals(
                        key,
                        shard,
                        unescape(parts.group(3)),
                        LocalDate.parse(parts.group(4)).toEpochDay());
            case "notices" ->
                steps.add(
                        parts.group(3) == null
                                ? connection.executeScript(LuaScript.MIGRATE.createCall(
                                        List.of(key, layout.getSharedEntriesKey()), "rename"))
                                : deleteKey(key));
            case "reply", "shares" -> steps.add(deleteKey(key));
            default -> keyCount--;
        }
    }

    private String toNewName(String oldName) {
        return layout.getFormatPrefix(2) + oldName.substring(oldPrefix.length());
    }

    private CompletableFuture<?> deleteKey(String key) {
        return connection.sendCommand(redis -> redis.unlink(toBytes(key)));
    }

    private CompletableFuture<?> convertKeyState(String oldKey, String unescapedKey) {
        return connection.executeScript(LuaScript.MIGRATE.createCall(
                List.of(oldKey, oldKey + ACCOUNT_SUFFIX, toNewName(oldKey)), "keyState", unescapedKey));
    }

    private void convertLiveKeyIndex(String oldKey) {
        byte[] newKey = toBytes(toNewName(oldKey));
        long ttlMillis = connection.runCommand(redis -> redis.pttl(toBytes(oldKey)));
        for (long start = 0; ; start += PAGE_SIZE) {
            List<ScoredValue<byte[]>> members = readMembers(oldKey, start);
            if (members.isEmpty()) {
                break;
            }
            Object[] scoresAndMembers = members.stream()
                    .mapMulti((member, sink) -> {
                        sink.accept(member.getScore());
                        sink.accept(toBytes(toNewKeyStateName(new String(member.getValue(), UTF_8))));
                    })
                    .toArray();
            connection.runCommand(redis -> redis.zadd(newKey, ZAddArgs.Builder.nx(), scoresAndMembers));
        }
        if (ttlMillis > 0) {
            connection.runCommand(redis -> redis.pexpire(newKey, ttlMillis));
        }
        connection.awaitReply(deleteKey(oldKey));
    }

    private List<ScoredValue<byte[]>> readMembers(String key, long start) {
        return connection.runCommand(redis -> redis.zrangeWithScores(toBytes(key), start, start + PAGE_SIZE - 1));
    }

    private String toNewKeyStateName(String oldName) {
        int keyStart = oldName.indexOf(':', oldName.indexOf("}:usage:") + "}:usage:".length());
        return toNewName(oldName.substring(0, keyStart) + RedisKeyLayout.escapeBraces(oldName.substring(keyStart)));
    }

    private void convertCreditIds(String oldKey, String shard, String quota) {
        connection.scanHash(oldKey, fields -> {
            IdentityHashMap<byte[], byte[]> hashes = new IdentityHashMap<>();
            fields.forEach((id, fingerprint) -> {
                IdempotencyEntry entry = IdempotencyEntry.ofFormat1(
                        quota, unescape(new String(id, UTF_8)), unescape(new String(fingerprint, UTF_8)));
                hashes.put(toBytes(entry.idHash()), toBytes(entry.contentHash()));
            });
            if (!hashes.isEmpty()) {
                connection.runCommand(redis -> redis.hset(toBytes(layout.getIdempotencyKey(shard, quota)), hashes));
            }
        });
        connection.awaitReply(deleteKey(oldKey));
    }

    /** Each commit adds a page of fields to the totals, and deletes those fields. */
    private void convertTotals(String oldKey, String shard, String quota, long day) {
        for (ScanCursor cursor = ScanCursor.INITIAL; !cursor.isFinished(); ) {
            ScanCursor start = cursor;
            cursor = ledger.runLocked(shard, transaction -> {
                MapScanCursor<byte[], byte[]> page = connection.runCommand(
                        redis -> redis.hscan(toBytes(oldKey), start, ScanArgs.Builder.limit(PAGE_SIZE)));
                Map<String, LedgerTotal> totalsByField = new HashMap<>();
                page.getMap().forEach((name, value) -> {
                    String field = new String(name, UTF_8);
                    totalsByField.put(field, parseTotal(quota, day, field, Long.parseLong(new String(value, UTF_8))));
                });
                ledger.addTotals(transaction, totalsByField.values());
                transaction.addVariadicCommand("HDEL", oldKey, List.copyOf(totalsByField.keySet()));
                transaction.commit();
                return page;
            });
        }
    }

    /** A field is {@code KEY:AGENT:MODEL:UNIT} for whole units, and has {@code :n} after that for billionths. */
    private static LedgerTotal parseTotal(String quota, long day, String field, long amount) {
        String[] names = field.split(":", -1);
        return new LedgerTotal(
                new LedgerTotal.Id(
                        quota, day, unescape(names[0]), "", unescape(names[1]), unescape(names[2]), "", names[3]),
                BigDecimal.valueOf(amount, names.length > 4 ? 9 : 0),
                BigDecimal.ZERO);
    }
}
