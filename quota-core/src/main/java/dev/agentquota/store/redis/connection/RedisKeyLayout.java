package dev.agentquota.store.redis.connection;

import dev.agentquota.store.FairShare;
import dev.agentquota.store.UsageScope;
import java.time.YearMonth;
import java.util.function.BiConsumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/**
 * Builds the names of Redis keys and channels. User-supplied text never closes a brace, so all keys of a shard are in
 * one Cluster slot, whether the server hashes the first or the last pair of braces.
 */
public final class RedisKeyLayout {
    private static final String USAGE_INFIX = "}:usage:";
    private static final Pattern ESCAPE_PATTERN = Pattern.compile("%([0-9a-f]{4})");

    private final String prefix;
    private final String root;

    public RedisKeyLayout(String prefix) {
        this.prefix = prefix;
        root = prefix + ":v2";
    }

    /** Returns what all keys of stored format {@code version} start with. */
    public String getFormatPrefix(int version) {
        return prefix + ":v" + version + ":{shard";
    }

    /** Returns the name of a key that a shard has once, such as {@code journal}. */
    public String getShardKey(String shard, String name) {
        return getHashTagPrefix(shard) + "}:" + name;
    }

    /** Returns the name of a key that each quota has once, such as {@code records}. */
    public String getQuotaKey(String shard, String name, String quota) {
        return getShardKey(shard, name + ':' + escapeBraces(escape(quota, true)));
    }

    /** Returns the Redis key for the usage of {@code key}, or of the quota's total if {@code key} is null. */
    public String getUsageKey(UsageScope scope, @Nullable String key) {
        String totalKey = getHashTagPrefix(scope.getShard()) + USAGE_INFIX + escape(scope.getQuota(), true);
        return key == null ? totalKey : totalKey + getUsageKeySuffix(key);
    }

    /** Returns what the {@linkplain #getUsageKey usage key} of {@code key} adds to that of its quota's total. */
    public static String getUsageKeySuffix(String key) {
        return ':' + escapeKey(key);
    }

    /** Returns {@code key} as it is at the end of a {@linkplain #getUsageKey usage key}. */
    public static String escapeKey(String key) {
        return escapeBraces(escape(key, false));
    }

    /** Returns the Redis key for the per-key usage of a quota's total in one {@link FairShare#fairnessGroup}. */
    public String getFairShareKey(UsageScope scope, int group) {
        return getQuotaKey(scope.getShard(), "shares", scope.getQuota()) + ':' + group;
    }

    public String getIdempotencyKey(String shard, String quota) {
        return getQuotaKey(shard, "ids", quota);
    }

    public String getTotalsKey(String shard, String quota, YearMonth month) {
        return getQuotaKey(shard, "totals", quota) + ':' + month;
    }

    public String getReservationsKey(String shard, long nodeId) {
        return getShardKey(shard, "reservations:" + nodeId);
    }

    public String getAlertsKey(String shard) {
        return getShardKey(shard, "alerts");
    }

    public String getAlertLeasesKey(String shard) {
        return getShardKey(shard, "alert-leases");
    }

    public String getJournalKey(String shard) {
        return getShardKey(shard, "journal");
    }

    /** Returns the tier name as it is stored in a key state and in the suffix of the index key. */
    public static String encodeTier(String tier) {
        return escapeBraces(escape(tier, true));
    }

    public static String escapeBraces(String text) {
        return text.replace("{", "%007b").replace("}", "%007d");
    }

    /** Returns the Redis key for the index of one tier's live keys. */
    public String getLiveKeyIndexKey(UsageScope scope, String tier) {
        return getShardKey(scope.getShard(), "keys:" + escape(scope.getQuota(), true))
                + (tier.isEmpty() ? "" : ':' + encodeTier(tier));
    }

    public String getLastReplyKey(String shard, long nodeId) {
        return getShardKey(shard, "reply:" + nodeId);
    }

    public String getNodesKey() {
        return getShardKey("", "nodes");
    }

    public String getSharedEntriesKey() {
        return getShardKey("", "entries");
    }

    public String getChangeLogKey() {
        return getSharedEntriesKey() + ":log";
    }

    public String getBroadcastChannel() {
        return root;
    }

    public String getNodeChannel(long nodeId) {
        return root + ':' + nodeId;
    }

    private String getHashTagPrefix(String shard) {
        return shard.isEmpty() ? root + ":{shard" : root + ":{shard-" + escape(shard, true);
    }

    /** Passes the quota and the key of a {@linkplain #getUsageKey usage key} to {@code consumer}. */
    public static void parseUsageKey(String usageKey, BiConsumer<String, @Nullable String> consumer) {
        String[] names = usageKey.substring(usageKey.indexOf(USAGE_INFIX) + USAGE_INFIX.length())
                .split(":", 2);
        consumer.accept(unescape(names[0]), names.length == 1 ? null : unescape(names[1]));
    }

    /**
     * Escapes {@code text} for use in a Redis key. Surrogates are escaped because UTF-8 encodes all unpaired ones as
     * the same byte.
     */
    public static String escape(String text, boolean escapeSeparators) {
        StringBuilder escaped = null;
        for (int i = 0; i < text.length(); i++) {
            char c = text.charAt(i);
            if (c == '%' || c < ' ' || Character.isSurrogate(c) || (escapeSeparators && (c == ':' || c == '}'))) {
                escaped = escaped != null ? escaped : new StringBuilder().append(text, 0, i);
                escaped.append('%').append(Integer.toHexString(0x10000 | c), 1, 5);
            } else if (escaped != null) {
                escaped.append(c);
            }
        }
        return escaped == null ? text : escaped.toString();
    }

    public static String unescape(String text) {
        return text.indexOf('%') < 0
                ? text
                : ESCAPE_PATTERN
                        .matcher(text)
                        .replaceAll(match ->
                                Matcher.quoteReplacement(Character.toString(Integer.parseInt(match.group(1), 16))));
    }
}
