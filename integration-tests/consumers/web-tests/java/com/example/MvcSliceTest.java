package com.example;

import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.webmvc.test.autoconfigure.WebMvcTest;
import org.springframework.test.web.servlet.MockMvc;
import org.springframework.test.web.servlet.request.MockMvcRequestBuilders;

@WebMvcTest
class MvcSliceTest extends SliceContract {
    @Autowired
    MockMvc mockMvc;

    @Override
    int getStatus(String path) throws Exception {
        return mockMvc.perform(MockMvcRequestBuilders.get(path).header("X-Tenant", "acme"))
                .andReturn()
                .getResponse()
                .getStatus();
    }
}
