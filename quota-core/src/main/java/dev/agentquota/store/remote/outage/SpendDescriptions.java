package dev.agentquota.store.remote.outage;

import dev.agentquota.internal.support.MessageText;
import dev.agentquota.store.ClaimItem;
import java.math.BigDecimal;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** Describes spend that the store has not confirmed, for log messages. */
public final class SpendDescriptions {
    private SpendDescriptions() {}

    /** Describes the charges to the budgets of {@code item}. {@code amounts} has one element per limit. */
    public static Stream<String> describeBudgetCharges(ClaimItem item, double[] amounts) {
        return IntStream.range(0, amounts.length)
                .filter(i -> amounts[i] > 0 && item.limits().get(i).isBudget())
                .mapToObj(i -> describeAmount(
                        BigDecimal.valueOf(amounts[i]),
                        item.limits().get(i).getUnit(),
                        item.scope().getQuota(),
                        item.key()))
                .distinct();
    }

    public static String describeAmount(BigDecimal amount, String unit, String quota, @Nullable String key) {
        return amount.stripTrailingZeros().toPlainString() + " " + unit + " on quota " + MessageText.quote(quota)
                + (key == null || key.isEmpty() ? "" : " for " + MessageText.quote(key));
    }
}
