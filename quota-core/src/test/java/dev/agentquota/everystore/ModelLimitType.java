package dev.agentquota.everystore;

import dev.agentquota.QuotaSnapshot.Use;
import dev.agentquota.everystore.ModelAccount.Charge;
import java.time.Duration;
import java.time.Instant;
import java.time.YearMonth;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/** The types of limit in the histories, each with its syntax and the charges that it counts. */
enum ModelLimitType {
    SLOTS("slots", null, "%d"),
    USD_HOUR("usd", Duration.ofHours(1), "%d usd/h"),
    USD_DAY("usd", Duration.ofDays(1), "%d usd/day"),
    USD_MONTH("usd", Duration.ofDays(30), "%d usd/month"),
    TOKENS_HOUR("tokens", Duration.ofHours(1), "%d tokens/h sliding-window"),
    REQUESTS_HOUR("requests", Duration.ofHours(1), "%d/h fixed-window"),

    /**
     * Refills one token per tick. The extra half token of burst exceeds the refill during polling, so no decision is
     * borderline.
     */
    TOKEN_BUCKET("tokens", SteppingClock.TICK, "1 tokens/8min burst %d.5");

    final String unit;
    private final Duration period;
    private final String format;

    ModelLimitType(String unit, Duration period, String format) {
        this.unit = unit;
        this.period = period;
        this.format = format;
    }

    static ModelLimitType of(Use use) {
        return Stream.of(values())
                .filter(kind -> kind.unit.equals(use.unit()) && Objects.equals(kind.period, use.period()))
                .findFirst()
                .orElseThrow(() -> new AssertionError("Unexpected limit: " + use));
    }

    String getSettingName() {
        return this == SLOTS ? "concurrency" : "rate";
    }

    String formatLimit(int amount) {
        return format.formatted(amount);
    }

    /** Returns the maximum allowed difference between a node's balance and the model's. */
    double getTolerance() {
        return this == TOKEN_BUCKET ? 0.4 : 0;
    }

    int computeUsed(List<Charge> charges, Instant now) {
        int used = 0;
        Instant previousChargeTime = Instant.EPOCH;
        for (Charge charge : charges) {
            if (charge.unit.equals(unit)
                    && isInWindow(this == USD_DAY || this == USD_MONTH ? charge.admittedAt : charge.chargedAt, now)) {
                used = applyRefill(used, previousChargeTime, charge.chargedAt) + charge.amount;
                previousChargeTime = charge.chargedAt;
            }
        }
        return applyRefill(used, previousChargeTime, now);
    }

    private int applyRefill(int used, Instant from, Instant to) {
        return this == TOKEN_BUCKET
                ? (int) Math.max(0, used - Duration.between(from, to).dividedBy(period))
                : used;
    }

    private boolean isInWindow(Instant chargedAt, Instant now) {
        return switch (this) {
            case SLOTS, TOKEN_BUCKET -> true;
            case USD_HOUR, TOKENS_HOUR -> chargedAt.plus(period).isAfter(now);
            case REQUESTS_HOUR -> !chargedAt.isBefore(now.truncatedTo(ChronoUnit.HOURS));
            case USD_DAY -> !chargedAt.isBefore(now.truncatedTo(ChronoUnit.DAYS));
            case USD_MONTH ->
                YearMonth.from(chargedAt.atZone(ZoneOffset.UTC)).equals(YearMonth.from(now.atZone(ZoneOffset.UTC)));
        };
    }
}
