package dev.agentquota.everystore;

import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** All charges to one key, or to the total of one quota, independent of the limits in effect. */
final class ModelAccount {
    /** Identifies an account. {@code key} is null for the total. */
    record Id(String quota, String key) {
        @Override
        public String toString() {
            return quota + "[" + (key == null ? "total" : key) + "]";
        }
    }

    /** One charge. A refund or a slot release lowers {@code amount} in place, at the original time. */
    static final class Charge {
        final Instant chargedAt;
        final Instant admittedAt;
        final String unit;
        final int estimate;
        int amount;

        Charge(Instant chargedAt, Instant admittedAt, String unit, int estimate) {
            this.admittedAt = admittedAt;
            this.chargedAt = chargedAt;
            this.unit = unit;
            this.estimate = estimate;
            this.amount = estimate;
        }
    }

    private record Admission(Charge charge, Map<ModelLimitType, Integer> limits) {}

    private final List<Charge> charges = new ArrayList<>();

    // Recorded since the nodes were last quiescent. The store may have applied them in any order.
    private final List<Admission> admissions = new ArrayList<>();
    private final List<Charge> debts = new ArrayList<>();

    int getUsed(ModelLimitType kind, Instant now) {
        return kind.computeUsed(charges, now);
    }

    void recordAdmission(Charge charge, Map<ModelLimitType, Integer> limits) {
        charges.add(charge);
        admissions.add(new Admission(charge, limits));
    }

    boolean hasCharge(Charge charge) {
        return charges.contains(charge);
    }

    void recordDebt(Charge debt) {
        charges.add(debt);
        debts.add(debt);
    }

    /**
     * Returns whether no recent admission could have been the last one, by fitting alongside all other charges at their
     * settled amounts.
     */
    boolean isOverAdmitted(ModelLimitType kind, Instant now) {
        int used = kind.computeUsed(
                charges.stream().filter(charge -> !debts.contains(charge)).toList(), now);
        // A call with an estimate of 0 is always admitted, so its hold may have been applied after any other call.
        int zeroEstimateHolds = admissions.stream()
                .map(Admission::charge)
                .filter(charge -> charge.estimate == 0 && charge.unit.equals(kind.unit))
                .mapToInt(charge -> charge.amount)
                .sum();
        return admissions.stream()
                .filter(last -> last.charge().unit.equals(kind.unit))
                .filter(last -> last.charge().estimate > 0)
                .allMatch(last -> used - zeroEstimateHolds - last.charge().amount + last.charge().estimate
                        > last.limits().getOrDefault(kind, Integer.MAX_VALUE));
    }

    void markQuiescent() {
        admissions.clear();
        debts.clear();
    }

    void resetUsage() {
        charges.removeIf(charge -> !charge.unit.equals(ModelLimitType.SLOTS.unit));
    }
}
