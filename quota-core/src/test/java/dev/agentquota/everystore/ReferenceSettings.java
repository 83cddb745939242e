package dev.agentquota.everystore;

import static dev.agentquota.everystore.ModelLimitType.REQUESTS_HOUR;
import static dev.agentquota.everystore.ModelLimitType.SLOTS;
import static dev.agentquota.everystore.ModelLimitType.TOKENS_HOUR;
import static dev.agentquota.everystore.ModelLimitType.TOKEN_BUCKET;
import static dev.agentquota.everystore.ModelLimitType.USD_DAY;
import static dev.agentquota.everystore.ModelLimitType.USD_HOUR;
import static dev.agentquota.everystore.ModelLimitType.USD_MONTH;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.mapping;

import dev.agentquota.QuotasBuilder;
import dev.agentquota.store.redis.support.RedisServer;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;

/** Defines the quotas of the histories, and models the limits in effect after overrides. */
final class ReferenceSettings {
    static final List<String> QUOTA_NAMES = List.of("budget", "model", "far", "plain");
    static final List<String> KEYS = List.of("ada", "org:{b}", "c%");

    /** Between one and two ticks, regardless of how far the clock advances for polling. */
    static final Duration AGING = Duration.ofMinutes(12);

    /** One limit at one path, such as {@code tiers.pro}. */
    record ScopedLimit(String quota, String scope, ModelLimitType kind, int amount) {
        String getSettingPath() {
            return scope + "." + kind.getSettingName();
        }

        ScopedLimit withAmount(int newAmount) {
            return new ScopedLimit(quota, scope, kind, newAmount);
        }

        boolean isSameLimitAs(ScopedLimit other) {
            return equals(other.withAmount(amount));
        }
    }

    private static final List<ScopedLimit> CONFIGURED_LIMITS = List.of(
            new ScopedLimit("budget", "total", USD_DAY, 90),
            new ScopedLimit("budget", "total", USD_MONTH, 140),
            new ScopedLimit("budget", "total", SLOTS, 4),
            new ScopedLimit("budget", "per-key", USD_MONTH, 25),
            new ScopedLimit("budget", "per-key", SLOTS, 2),
            new ScopedLimit("budget", "tiers.pro", USD_MONTH, 60),
            new ScopedLimit("budget", "tiers.trial", USD_HOUR, 10),
            new ScopedLimit("budget", "tiers.trial", USD_DAY, 15),
            new ScopedLimit("budget", "tiers.trial", USD_MONTH, 25),
            new ScopedLimit("model", "total", TOKEN_BUCKET, 30),
            new ScopedLimit("model", "total", SLOTS, 3),
            new ScopedLimit("model", "per-key", TOKENS_HOUR, 15),
            new ScopedLimit("far", "total", USD_HOUR, 30),
            new ScopedLimit("far", "total", SLOTS, 2),
            new ScopedLimit("plain", "total", REQUESTS_HOUR, 6),
            new ScopedLimit("plain", "per-key", REQUESTS_HOUR, 3));

    /** The limits whose amounts can be changed, and daily caps that the configuration does not have. */
    static final List<ScopedLimit> OVERRIDABLE_LIMITS = Stream.concat(
                    CONFIGURED_LIMITS.stream().filter(limit -> limit.kind() != TOKEN_BUCKET),
                    Stream.of(
                            new ScopedLimit("budget", "per-key", USD_DAY, 15),
                            new ScopedLimit("budget", "tiers.pro", USD_DAY, 20)))
            .toList();

    static final List<String> TIERS = List.of("pro", "trial", "uncapped");

    private record TimedOverride(ScopedLimit limit, Instant expiresAt) {}

    private final List<ScopedLimit> permanentOverrides = new ArrayList<>();
    private final List<TimedOverride> timedOverrides = new ArrayList<>();
    private final Map<String, String> tierByKey = new HashMap<>();

    static void configureQuotas(QuotasBuilder builder) {
        CONFIGURED_LIMITS.stream()
                .collect(groupingBy(
                        limit -> List.of(limit.quota(), limit.getSettingPath()),
                        mapping(limit -> limit.kind().formatLimit(limit.amount()), joining(", "))))
                .forEach((path, text) -> builder.quota(path.get(0), q -> q.set(path.get(1), text)));
        builder.quota("budget", q -> q.set("tiers.uncapped.rate", "unlimited"));
        Stream.of("far", "plain").forEach(quota -> builder.quota(quota, q -> q.set("shard", RedisServer.OTHER_SHARD)));
        QUOTA_NAMES.forEach(quota ->
                builder.quota(quota, q -> q.set("aging", AGING.toString()).set("reservation-timeout", "3650d")));
    }

    /** Returns the tier assigned to the key, or else {@code callerTier}. */
    String resolveTier(ModelAccount.Id account, String callerTier) {
        return account.quota().equals("budget")
                ? tierByKey.getOrDefault(account.key(), callerTier.toLowerCase(Locale.ROOT))
                : "";
    }

    Map<ModelLimitType, Integer> getLimits(ModelAccount.Id account, String callerTier) {
        if (account.key() == null) {
            return getLimits(account.quota(), "total");
        }
        String tier = resolveTier(account, callerTier);
        Map<ModelLimitType, Integer> limits = getLimits(account.quota(), "per-key");
        if (tier.equals("uncapped")) {
            limits.keySet().retainAll(List.of(SLOTS));
        }
        limits.putAll(getLimits(account.quota(), "tiers." + tier));
        return limits;
    }

    private Map<ModelLimitType, Integer> getLimits(String quota, String scope) {
        Map<ModelLimitType, Integer> limits = new EnumMap<>(ModelLimitType.class);
        Stream.of(
                        CONFIGURED_LIMITS.stream(),
                        permanentOverrides.stream(),
                        timedOverrides.stream().map(TimedOverride::limit))
                .flatMap(layer -> layer)
                .filter(limit -> limit.quota().equals(quota) && limit.scope().equals(scope))
                .forEach(limit -> limits.put(limit.kind(), limit.amount()));
        return limits;
    }

    /** A null {@code expiresAt} makes the override permanent. */
    void setOverride(ScopedLimit limit, Instant expiresAt) {
        timedOverrides.removeIf(earlier -> earlier.limit().isSameLimitAs(limit));
        if (expiresAt == null) {
            permanentOverrides.add(limit);
        } else {
            timedOverrides.add(new TimedOverride(limit, expiresAt));
        }
    }

    void unsetOverride(ScopedLimit target) {
        timedOverrides.removeIf(override -> hasSameSetting(override.limit(), target));
        permanentOverrides.removeIf(limit -> hasSameSetting(limit, target));
    }

    private static boolean hasSameSetting(ScopedLimit limit, ScopedLimit other) {
        return limit.quota().equals(other.quota()) && limit.getSettingPath().equals(other.getSettingPath());
    }

    /** Removes the overrides that have expired at {@code now}, and returns whether there were any. */
    boolean expireOverrides(Instant now) {
        return timedOverrides.removeIf(override -> !override.expiresAt().isAfter(now));
    }

    /** A null {@code tier} removes the assignment, so that the caller's tier applies. */
    void assignTier(String key, String tier) {
        tierByKey.compute(key, (_, earlier) -> tier);
    }
}
