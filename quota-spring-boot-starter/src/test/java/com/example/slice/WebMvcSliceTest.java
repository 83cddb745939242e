package com.example.slice;

import static org.springframework.test.web.servlet.request.MockMvcRequestBuilders.get;
import static org.springframework.test.web.servlet.result.MockMvcResultMatchers.status;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.webmvc.test.autoconfigure.WebMvcTest;
import org.springframework.test.context.bean.override.mockito.MockitoBean;
import org.springframework.test.web.servlet.MockMvc;

@WebMvcTest(properties = ShopComponents.SETTINGS)
@MockitoBean(types = ShopComponents.OrderService.class)
class WebMvcSliceTest {
    @ParameterizedTest
    @ValueSource(strings = {"/annotated", "/shared", "/path-rule"})
    void enforcesQuotasInSlice(String path, @Autowired MockMvc mvc) throws Exception {
        for (int expectedStatus : new int[] {200, 200, 429}) {
            mvc.perform(get(path)).andExpect(status().is(expectedStatus));
        }
    }
}
