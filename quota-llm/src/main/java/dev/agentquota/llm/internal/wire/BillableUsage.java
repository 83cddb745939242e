package dev.agentquota.llm.internal.wire;

import dev.agentquota.llm.BillableItem;
import java.util.Arrays;

/** The quantity of each {@link BillableItem} that a request uses. {@code AUDIO_MINUTE} is counted in seconds. Immutable. */
public final class BillableUsage {
    private static final int ITEM_COUNT = BillableItem.values().length;

    public static final BillableUsage NONE = new BillableUsage(new long[ITEM_COUNT]);

    private final long[] quantities;

    private BillableUsage(long[] quantities) {
        this.quantities = quantities;
    }

    /** Returns the index of {@code item} in arrays. The constants are grouped: input tokens, output tokens, media, fees. */
    @SuppressWarnings("EnumOrdinal") // an EnumMap would box every quantity
    public static int indexOf(BillableItem item) {
        return item.ordinal();
    }

    public long get(BillableItem item) {
        return quantities[indexOf(item)];
    }

    /** Returns this usage with {@code quantity} more of {@code item}. */
    public BillableUsage plus(BillableItem item, long quantity) {
        if (quantity <= 0) {
            return this;
        }
        long[] sum = quantities.clone();
        sum[indexOf(item)] += quantity;
        return new BillableUsage(sum);
    }

    /** Returns only the input tokens. */
    public BillableUsage retainInput() {
        long[] input = quantities.clone();
        Arrays.fill(input, indexOf(BillableItem.OUTPUT), ITEM_COUNT, 0);
        return new BillableUsage(input);
    }

    public long getTotalInput() {
        return sumRange(BillableItem.INPUT, BillableItem.VIDEO_INPUT);
    }

    public long getTotalOutput() {
        return sumRange(BillableItem.OUTPUT, BillableItem.VIDEO_OUTPUT);
    }

    public long getCachedInput() {
        return get(BillableItem.CACHED_INPUT)
                + get(BillableItem.CACHED_AUDIO_INPUT)
                + get(BillableItem.CACHED_IMAGE_INPUT);
    }

    public boolean hasMedia() {
        return sumRange(BillableItem.IMAGE, BillableItem.AUDIO_MINUTE) > 0;
    }

    /** Returns the input tokens as the rate limits of {@code provider} count them. */
    public long getInputCountedBy(ModelProvider provider) {
        return provider.countsCacheReads() ? getTotalInput() : getTotalInput() - getCachedInput();
    }

    /** Returns the cost of the items from {@code first} to {@code last}, given the price of one of each by index. */
    public double computeCost(double[] unitPrices, BillableItem first, BillableItem last) {
        double cost = 0;
        for (int i = indexOf(first); i <= indexOf(last); i++) {
            cost += (double) quantities[i] * unitPrices[i];
        }
        return cost;
    }

    private long sumRange(BillableItem first, BillableItem last) {
        long sum = 0;
        for (int i = indexOf(first); i <= indexOf(last); i++) {
            sum += quantities[i];
        }
        return sum;
    }
}
